"""Regenerate the synthetic samples from their seeds: python sample_data/make.py"""

import pandas as pd

from msvi_core.samples import SAMPLES
from msvi_core.study.synthetic_covid import simulate_covid_table
from msvi_core.study.synthetic_extract import simulate_extract
from msvi_core.study.synthetic_transfers import simulate_transfer_log

csv_paths = [SAMPLES["covid"].path, *SAMPLES["extract"].paths]
csv_tables = [simulate_covid_table(), *simulate_extract().values()]
for path, table in zip(csv_paths, csv_tables, strict=True):
    table.to_csv(path, index=False, float_format="%g", lineterminator="\n")

with pd.ExcelWriter(SAMPLES["transfers"].path, engine="openpyxl") as workbook:
    simulate_transfer_log().to_excel(
        workbook, sheet_name="Synthetic log", index=False, freeze_panes=(1, 0)
    )
    for column in "AB":
        workbook.sheets["Synthetic log"].column_dimensions[column].width = 20
