"""Parquet files."""

import io

import pyarrow as pa
import pyarrow.compute as pc

from msvi_core.data import limits
from msvi_core.data.parsing.cells import combine_chunks
from msvi_core.data.readers.grid import Grid, build_native_grid
from msvi_core.data.reading import Reading


def read_parquet(data: bytes, reading: Reading) -> Grid:
    """Parse the Parquet file `data`, keeping its types; no option of `reading` applies."""
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
    limits.check_shape(file.metadata.num_rows, file.metadata.num_columns)
    row_groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    limits.check_unpacked_size(sum(group.total_byte_size for group in row_groups))
    # One stored string can fill many cells, so text is measured while dictionary-encoded.
    string_types = (pa.string(), pa.large_string())
    text_names = {field.name for field in file.schema_arrow if field.type in string_types}
    table = pyarrow.parquet.ParquetFile(io.BytesIO(data), read_dictionary=text_names).read()
    chunks = (chunk for name in text_names for chunk in table[name].chunks)
    sizes = (pc.sum(pc.binary_length(c.dictionary).take(c.indices), min_count=0) for c in chunks)
    limits.check_unpacked_size(sum(size.as_py() for size in sizes))
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    columns = [
        combine_chunks(table[name].cast(pa.string()))
        if name in text_names
        else table[name].to_pandas(integer_object_nulls=True, date_as_object=False)
        for name in names
    ]
    return build_native_grid(names, columns)
