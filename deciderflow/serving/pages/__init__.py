"""The server's pages. An export has those of `site` and `trial`, which import nothing that it lacks."""
