"""Puts the start-up hook's .pth file at the top of the wheel. The metadata is in setup.cfg."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = "hyrea_plugins.pth"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel is made of install_lib; it never sees build_lib.
        top = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        top.mkdir(parents=True, exist_ok=True)
        self.copy_file(HOOK, str(top / HOOK))


setup(cmdclass={"build_py": BuildWithHook})
