"""Tables in every supported format, as streams of rows."""
