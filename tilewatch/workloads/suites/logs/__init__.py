"""Logs in which a library writes one line for each call. Each format is a `Log`."""

from tilewatch.workloads.suites.logs.miopen import MIOPEN
from tilewatch.workloads.suites.logs.onednn import ONEDNN
from tilewatch.workloads.suites.logs.tunable_op import TUNABLE_OP

# A file with lines of several is read as the first. A program on a GPU often leaves a little to oneDNN.
LOGS = (MIOPEN, TUNABLE_OP, ONEDNN)
