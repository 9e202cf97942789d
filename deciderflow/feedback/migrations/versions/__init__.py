"""The revisions of the review store. A released one never changes."""
