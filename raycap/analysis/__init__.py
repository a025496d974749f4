"""Statistics and word priors: tables in, tables out."""
