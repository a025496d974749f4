"""What all pages and terminal output share."""
