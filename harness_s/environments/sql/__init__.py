"""Questions over SQLite tables, graded by result."""
