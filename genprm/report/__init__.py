"""Results as people see them: report.html, and critiques on a terminal."""
