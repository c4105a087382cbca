"""Figures, tables and reports, built once for every front end."""
