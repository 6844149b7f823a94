"""A server that runs Python commands in forks of a process that has the slow imports done.

A study has dozens of jobs, and each spends seconds importing torch. `get_forking_python` returns
an executable that accepts `[-P] -m MODULE` and `-c CODE` as Python does, but runs them in a fork
of the server. The fork gets the client's arguments, working directory, environment and standard
streams. It also reports that executable as `sys.executable`, so Snakemake's jobs are forked too.

The server never imports xicpipe, so every fork imports the project's copy in its current state.
"""

import atexit
import gc
import json
import os
import runpy
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from importlib import import_module, invalidate_caches
from pathlib import Path

PRELOADED_MODULES = [
    "h5py",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "pandas",
    "pyarrow.dataset",
    "pyarrow.parquet",
    "pydantic.main",
    "requests",
    "scipy.stats",
    "sklearn.tree",
    "snakemake.cli",
    "snakemake.workflow",
    "snowballstemmer",
    "timm",
    "torch",
    "transformers.models.bert.modeling_bert",
    "transformers.models.detr.modeling_detr",
    "typer",
]
CLIENT_SOURCE = """\
#!{python} -IS
import json, os, socket, sys

with socket.socket(socket.AF_UNIX) as connection:
    connection.connect({socket_path!r})
    socket.send_fds(connection, [b"0"], [0, 1, 2])
    request = dict(argv=sys.argv, cwd=os.getcwd(), environment=dict(os.environ))
    connection.sendall(json.dumps(request).encode() + b"\\n")
    sys.exit(int(connection.recv(16) or 1))
"""


@cache
def get_forking_python():
    """Start this process's server on the first call, and return the path of its client."""
    directory = tempfile.TemporaryDirectory(prefix="fork-server-")
    atexit.register(directory.cleanup)
    socket_path = str(Path(directory.name, "socket"))
    client_path = Path(directory.name, "python")
    client_path.write_text(CLIENT_SOURCE.format(python=sys.executable, socket_path=socket_path))
    client_path.chmod(0o755)

    # Thread pools read these variables on import, before a job can set them.
    thread_limits = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
    server = subprocess.Popen(
        [sys.executable, "-I", __file__, socket_path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | thread_limits,
    )
    atexit.register(server.communicate)  # Closing its standard input stops the server.
    assert server.stdout.readline() == b"ready\n", "The fork server failed to start."
    return str(client_path)


class CommandHandler(socketserver.StreamRequestHandler):
    """Run one client's command in the fork, and reply with the exit code."""

    def handle(self):
        self.server.socket.close()  # Otherwise clients would wait forever once the server stops.
        _, descriptors, _, _ = socket.recv_fds(self.connection, 1, 3)
        for standard_descriptor, descriptor in enumerate(descriptors):
            os.dup2(descriptor, standard_descriptor)
            os.close(descriptor)
        request = json.loads(self.rfile.readline())
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(request["environment"])
        sys.executable, *arguments = request["argv"]
        try:
            exit_code = run_command(arguments)
        finally:
            # A fork ends with `os._exit`, which skips both of these.
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
        self.wfile.write(str(exit_code).encode())


def run_command(arguments):
    """Interpret `[-P] -m MODULE ...` or `-c CODE ...`, and return the exit code."""
    search_path = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if arguments[0] == "-P":
        arguments = arguments[1:]
    else:
        search_path.insert(0, str(Path.cwd()))
    sys.path[:0] = search_path
    invalidate_caches()

    option, target, *program_arguments = arguments
    sys.argv = [option, *program_arguments]
    try:
        if option == "-m":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            exec(target, {"__name__": "__main__"})
    except SystemExit as exit_request:
        if isinstance(exit_request.code, str):
            print(exit_request.code, file=sys.stderr)
            return 1
        return int(exit_request.code or 0)
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def main():
    for module_name in PRELOADED_MODULES:
        import_module(module_name)
    import_module("snakemake.cli").get_argument_parser()  # It discovers and imports the plugins.
    gc.freeze()  # A collection in a fork would copy every page that holds these objects.
    with socketserver.ForkingUnixStreamServer(sys.argv[1], CommandHandler) as server:
        print("ready", flush=True)
        while server in select.select([server, sys.stdin], [], [])[0]:
            server.handle_request()
            server.collect_children()
    os._exit(0)  # Finalizing frozen objects makes torch's extensions print leak warnings.


if __name__ == "__main__":
    main()
