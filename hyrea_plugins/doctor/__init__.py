"""`hyrea doctor`: whether a HyRea job could run here."""
