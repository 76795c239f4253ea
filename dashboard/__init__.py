"""Streamlit pages over the records. They run no git, no OpenCL and no statistics of their own."""
