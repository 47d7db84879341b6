"""The dashboard with a /probe route that reports the server's state, and a fake ranking."""

import gc
from collections import Counter
from tempfile import SpooledTemporaryFile

import streamlit as st
from starlette.responses import JSONResponse
from starlette.routing import Route

import msvi_core
from app import APP_OPTIONS, main
from pages.components.server import store
from pages.session.jobs import JobCache
from tests.browser.fake_analysis import analyse_by_seed

COUNTED_JOBS = ("file 0", "table", "cohort", "result")
DATA_TYPES = ("Upload", "Cohort", "UploadedFileRec")
job_counts = Counter()
spooled_files = Counter()


def start_counted_job(cache, name, *arguments, start_job=JobCache.start_job):
    if name in COUNTED_JOBS:
        job_counts[name] += 1
    return start_job(cache, name, *arguments)


def write_counted_file(file, data, write=SpooledTemporaryFile.write):
    written_count = write(file, data)
    spooled_files["on_disk" if file._rolled else "in_memory"] += 1
    return written_count


async def report_state(request):
    state = {
        "job_counts": job_counts,
        "spooled_writes": spooled_files,
        "running_count": len(store.pool._running),
        "worker_ids": store.pool.get_process_ids(),
        "data_object_count": sum(type(item).__name__ in DATA_TYPES for item in gc.get_objects()),
    }
    return JSONResponse(state)


msvi_core.analyse = analyse_by_seed
JobCache.start_job = start_counted_job
SpooledTemporaryFile.write = write_counted_file
app = st.App(main, routes=[Route("/probe", report_state)], **APP_OPTIONS)
