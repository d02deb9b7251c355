"""Usage: hta_breakdown.py TRACE

Prints the seconds that HolisticTraceAnalysis takes to load a trace and give its temporal breakdown.
"""

import sys
import time
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

trace = Path(sys.argv[1]).resolve()
began = time.monotonic()
analysis = TraceAnalysis(trace_files={0: str(trace)}, trace_dir=str(trace.parent))
breakdown = analysis.get_temporal_breakdown(visualize=False)
seconds = time.monotonic() - began
if not breakdown["compute_time(us)"].sum() > 0:
    sys.exit("HolisticTraceAnalysis found no kernels")
print(seconds)
