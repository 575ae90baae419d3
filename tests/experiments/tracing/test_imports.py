import subprocess
import sys


def test_the_stages_tracing_and_the_closed_back_end_are_imported_without_torch():
    modules = "secondthoughts.experiments.report, secondthoughts.experiments.backends.closed.backend"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)"], check=True)
