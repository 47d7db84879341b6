"""State of a browser tab, its store and its jobs. Nothing here renders or imports Streamlit."""
