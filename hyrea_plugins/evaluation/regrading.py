"""Brings the finished runs of `hyrea report` up to date with their graders, with no model loaded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..errors import HyReaError
from ..reward.user_grader import UserGrader
from .grading import Grading, describe_user_grader, has_been_edited
from .metrics import save_metrics
from .store import Run, RunInUse, locked, read_run


def regrade_runs(runs: Sequence[Run], user_grader: UserGrader | None) -> list[Run]:
    """The runs that can be shown. Each of the others is named, with the reason.

    A user's grader runs only if it is the one given. A folder may come from anyone, so the name of a file in one of its
    summaries is never enough to run that file.
    """
    if user_grader is not None and not any(_is_graded_by(run, user_grader) for run in runs):
        raise HyReaError(
            f"No finished run here was graded by {user_grader.name}. Give it to `hyrea eval`, which reuses the stored "
            "responses."
        )
    shown = []
    for run in runs:
        try:
            _regrade(run, user_grader)
        except (HyReaError, OSError) as error:
            print(f"Leaving out {run.folder}. {error}")
        else:
            shown.append(run)
    if not shown:
        raise HyReaError("No run is left to report.")
    return shown


def _is_graded_by(run: Run, user_grader: UserGrader) -> bool:
    description = run.summary["user_grader"]
    return description is not None and description["name"] == user_grader.name


def _regrade(run: Run, user_grader: UserGrader | None) -> None:
    description = run.summary["user_grader"]
    if description is None:
        grading = Grading()
    elif user_grader is not None and _is_graded_by(run, user_grader):
        user_grader = replace(user_grader, seconds=description["seconds"])
        grading = Grading(user_grader, run.read_columns())
        run.summary["user_grader"] = describe_user_grader(user_grader)
    else:
        remedy = f"Add --grader {description['name']} to grade it again."
        if len(run.graders) > 1 or None in run.graders:
            raise HyReaError(f"Its grading was not finished. {remedy}")
        if has_been_edited(description):
            print(f"The grader of {run.folder} has been edited since it gave these scores. {remedy}")
        return

    has_changed = grading.bring_up_to_date(run)
    if all(result.score is None for result in run.samples.values()):
        raise HyReaError("The grader can read none of its gold answers.")
    if has_changed:
        with suppress(RunInUse, OSError):  # a folder that cannot be written to is graded anew for each report
            _save(run)


def _save(run: Run) -> None:
    with locked(run.folder):
        stored = read_run(run.folder)
        if stored.summary["evaluated_at"] != run.summary["evaluated_at"]:
            return  # `hyrea eval` has written to it meanwhile
        stored.save_summary()  # first, so that the folder never has lines of a later format than its summary names
        run.save_responses()
        save_metrics(run)
