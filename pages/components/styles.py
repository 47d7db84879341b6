"""The page's configuration, and the styles that .streamlit/config.toml cannot express."""

from pathlib import Path

import streamlit as st

_STYLE = f"<style>{Path(__file__).with_suffix('.css').read_text(encoding='utf-8')}</style>"


def apply_styles() -> None:
    """Set the icon, the wide layout and the style sheet."""
    st.set_page_config(page_icon="🏥", layout="wide")
    st.html(_STYLE)
