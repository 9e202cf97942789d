from deciderflow.core.files import file_hash


def hashes_in(folder):
    """Of the folder's files, by their names within it."""
    return {path.relative_to(folder): file_hash(path) for path in folder.rglob("*") if path.is_file()}
