"""Delta, Iceberg and Hudi: folders in which a log says which of the files hold current rows."""

import re
from urllib.parse import parse_qsl

from streamlearn.errors import DataError
from streamlearn.messages import without_secrets

Partition = tuple[tuple[str, str], ...]  # columns that have one value in a whole file

# What marks a table's folder, as a path from it.
MARKERS = re.compile(
    r"(?:^|/)(?:(?P<Delta>_delta_log)|(?P<Hudi>\.hoodie)"
    r"|(?P<Iceberg>metadata/[^/]*\.metadata\.json(?:\.gz)?))(?:/|$)"
)


def current_files(kind: str, folder: str) -> dict[str, Partition]:
    """Return the files that hold a table's rows, by their paths from its folder or URI."""
    name = without_secrets(folder)
    if kind != "Delta":
        raise DataError(
            f"{name}: this is a table in {kind}'s format, whose files also hold deleted rows\n"
            "Export it as Parquet, or pass its rows from Python as an Arrow stream"
        )
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise DataError(
            f"{name}: this is a Delta table, whose files also hold deleted rows\n"
            "To read its current rows, run: pip install 'streamlearn[delta]'"
        ) from None
    from pyarrow.dataset import get_partition_keys

    try:
        table = DeltaTable(name, storage_options=_storage_options(folder))
        # This refuses deletion vectors and renamed columns, which the files alone would not show.
        fragments = table.to_pyarrow_dataset().get_fragments()
        columns = table.metadata().partition_columns
        found = {each.path: get_partition_keys(each.partition_expression) for each in fragments}
    except Exception as error:  # its exceptions share no other base
        raise DataError(f"{name}: cannot read this Delta table: {error}") from None
    return {
        path: tuple((key, "" if values.get(key) is None else str(values[key])) for key in columns)
        for path, values in found.items()
    }


def _storage_options(uri: str) -> dict[str, str] | None:
    """Translate the settings that PyArrow takes in a URI, which deltalake would not see."""
    if uri == without_secrets(uri):
        return None
    given, options = dict(parse_qsl(uri.partition("?")[2])), {}
    scheme = given.pop("scheme", "https")
    if endpoint := given.pop("endpoint_override", ""):
        options["endpoint"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
        options["allow_http"] = str(options["endpoint"].startswith("http:")).lower()
    if region := given.pop("region", ""):
        options["region"] = region
    if given or uri.partition("?")[0] != without_secrets(uri):
        raise ValueError("give its keys and settings as environment variables, not in the URI")
    return options
