"""Click logs in CSV, TSV and Parquet."""
