"""pandas, pyarrow, DuckDB and jobs exchange tables through `minimr://`."""

import duckdb
import fsspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet
import pytest

pytestmark = pytest.mark.slow

TABLE = pa.table({"amount": [1, 2, 3, 4], "country": ["NO", "SE", "NO", "SE"]})
JOB_SOURCE = """
def map_row(row):
    yield row["country"], row["amount"]

def sum_amounts(country, amounts):
    yield None, {"country": country, "amount": sum(amounts)}
"""


class PandasClient:
    def __init__(self, cluster):
        import pandas

        self.pandas = pandas
        self.options = {"storage_options": {"cluster": cluster}}

    def write_partitions(self, uri):
        TABLE.to_pandas().to_parquet(uri, partition_cols=["country"], **self.options)

    def read_parquet(self, uri):
        return self.pandas.read_parquet(uri, **self.options).to_dict("records")

    def read_csv(self, uri):
        with fsspec.open_files(f"{uri}/part-*", **self.options["storage_options"]) as files:
            return self.pandas.concat(map(self.pandas.read_csv, files)).to_dict("records")


class ArrowClient:
    def __init__(self, cluster):
        self.fs = fsspec.filesystem("minimr", cluster=cluster)

    def write_partitions(self, uri):
        path = uri.removeprefix("minimr://")
        pyarrow.parquet.write_to_dataset(TABLE, path, ["country"], filesystem=self.fs)

    def read_parquet(self, uri):
        path = uri.removeprefix("minimr://")
        return pyarrow.parquet.read_table(path, filesystem=self.fs).to_pylist()

    def read_csv(self, uri):
        path = uri.removeprefix("minimr://")
        dataset = pyarrow.dataset.dataset(path, format="csv", filesystem=self.fs)
        return dataset.to_table().to_pylist()


class DuckDbClient:
    def __init__(self, cluster):
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.connection.register_filesystem(fsspec.filesystem("minimr", cluster=cluster))
        self.connection.register("sales", TABLE)

    def write_partitions(self, uri):
        for _ in range(2):  # The second run deletes the files of the first.
            options = "FORMAT parquet, PARTITION_BY country, OVERWRITE"
            self.connection.sql(f"COPY sales TO '{uri}' ({options})")

    def read_parquet(self, uri):
        pattern = "*/*.parquet" if uri.endswith("sales") else "part-*"
        return self.query_rows(f"FROM read_parquet('{uri}/{pattern}')")

    def read_csv(self, uri):
        return self.query_rows(f"FROM read_csv('{uri}/part-*')")

    def query_rows(self, query):
        return self.connection.sql(query).to_arrow_table().to_pylist()


def sort_values(rows):
    return sorted(tuple(row.values()) for row in rows)


@pytest.mark.parametrize("is_absolute", [True, False])
@pytest.mark.parametrize("client_type", [PandasClient, ArrowClient, DuckDbClient])
def test_library_and_job_read_each_others_tables(cluster, tmp_path, client_type, is_absolute):
    client = client_type(cluster)
    home = f"minimr:///user/{cluster.user}/" if is_absolute else "minimr://"
    (tmp_path / "sales.py").write_text(JOB_SOURCE)

    client.write_partitions(f"{home}sales")
    assert [entry.name for entry in cluster.fs.ls("sales")] == ["country=NO", "country=SE"]
    assert sort_values(client.read_parquet(f"{home}sales")) == sort_values(TABLE.to_pylist())

    mapper, reducer = (f"{tmp_path / 'sales.py'}:{name}" for name in ("map_row", "sum_amounts"))
    job = {"format": "parquet", "mapper": mapper, "reducer": reducer, "reducers": 2}
    for output_format, read_rows in [("parquet", client.read_parquet), ("csv", client.read_csv)]:
        output = home + output_format
        cluster.submit(job, f"{home}sales", output, output_format=output_format).wait()
        assert cluster.fs.exists(f"{output_format}/_SUCCESS")
        assert sort_values(read_rows(output)) == [("NO", 4), ("SE", 6)]


def test_threads_of_a_library_share_one_file(cluster):
    client, arrow_client = DuckDbClient(cluster), ArrowClient(cluster)
    table = pa.table({"number": range(600_000)})
    pyarrow.parquet.write_table(table, "a", filesystem=arrow_client.fs, row_group_size=30_000)
    pyarrow.csv.write_csv(table, csv_file := arrow_client.fs.open("b", "wb"))
    csv_file.close()

    client.connection.sql("SET threads = 8")
    for source in ("read_parquet('minimr://a')", "read_csv('minimr://b')"):
        rows = client.query_rows(f"SELECT sum(number) AS total FROM {source}")
        assert rows == [{"total": sum(range(600_000))}]
    assert pyarrow.parquet.read_table("a", filesystem=arrow_client.fs) == table
    assert pyarrow.csv.read_csv(arrow_client.fs.open("b")) == table


def test_single_file_is_replaced_or_left_unchanged(cluster):
    class Unprintable:
        def __str__(self):
            raise ZeroDivisionError

    client, pandas_client = DuckDbClient(cluster), PandasClient(cluster)
    for amount in (1, 2):
        client.connection.sql(f"COPY (SELECT {amount} AS amount) TO 'minimr://a.csv'")
        assert client.query_rows("FROM 'minimr://a.csv'") == [{"amount": amount}]
    frame = pandas_client.pandas.DataFrame({"amount": [3, Unprintable()]})
    with pytest.raises(ZeroDivisionError):
        frame.to_csv("minimr://a.csv", **pandas_client.options)

    assert [entry.name for entry in cluster.fs.ls()] == ["a.csv"]
    assert cluster.fs.read_bytes("a.csv") == b"amount\n2\n"
