"""Images, tables and cohort folders."""
