"""Two network namespaces, which stand for two machines, and the links between them."""

import collections
import contextlib
import fcntl
import json
import os
import select
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager

SPACES = [f"weft-{os.getpid()}-{node}" for node in range(2)]
FIRST = "10.0.0.1"


def run(command):
    done = subprocess.run(command.split(), check=True, timeout=300, stdout=subprocess.PIPE)
    return done.stdout


def relay(ends, delay, stop):
    """Hands each packet to the other end, `delay` seconds later."""
    packets = collections.deque()
    while not stop.is_set():
        wait = max(0, packets[0][0] - time.monotonic()) if packets else 0.1
        for end in select.select(ends, [], [], wait)[0]:
            other = ends[1 - ends.index(end)]
            packets.append((time.monotonic() + delay, other, os.read(end, 1 << 16)))
        while packets and packets[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # an end that is not up yet drops it
                os.write(*packets.popleft()[1:])


def add_tunnel(stack, delay):
    """It takes the place of netem, which many kernels are built without."""
    set_interface, bare_ip_packets = 0x400454CA, 0x1001
    ends = []
    for space in SPACES:
        ends.append(os.open("/dev/net/tun", os.O_RDWR))
        stack.callback(os.close, ends[-1])
        fcntl.ioctl(
            ends[-1], set_interface, struct.pack("16sH22x", space.encode(), bare_ip_packets)
        )
        run(f"ip link set {space} netns {space}")
        run(f"ip -n {space} link set {space} name wire txqueuelen 10000")
    stop = threading.Event()
    thread = threading.Thread(target=relay, args=(ends, delay, stop))
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop.set)


@contextmanager
def machines(delay=0):
    """The namespaces, on a link that delays each packet by so many seconds, each way."""
    with ExitStack() as stack:
        for space in SPACES:
            run(f"ip netns add {space}")
            stack.callback(run, f"ip netns delete {space}")
        if delay:
            add_tunnel(stack, delay)
        else:
            run(f"ip link add wire netns {SPACES[0]} type veth peer name wire netns {SPACES[1]}")
        for node, space in enumerate(SPACES):
            run(f"ip -n {space} address add 10.0.0.{node + 1}/24 dev wire")
            run(f"ip -n {space} link set wire up")
            run(f"ip -n {space} link set lo up")
        yield


def limit_rate(bits_a_second):
    for space in SPACES:
        shaper = f"tbf rate {bits_a_second:.0f} burst 128kb latency 100ms"
        run(f"tc -n {space} qdisc replace dev wire root {shaper}")


def bytes_on_the_wire():
    """Both ways together, with all headers."""
    counts = json.loads(run(f"ip -n {SPACES[0]} -json -stats link show wire"))[0]["stats64"]
    return counts["rx"]["bytes"] + counts["tx"]["bytes"]


def run_together(commands, spaces=SPACES):
    started = [
        subprocess.Popen(
            f"ip netns exec {space} timeout 900 {command}".split(), stdout=subprocess.DEVNULL
        )
        for command, space in zip(commands, spaces, strict=False)
    ]
    statuses = [process.wait() for process in started]
    assert not any(statuses), f"{commands} ended with {statuses}"


def on_nodes(command, nodes=2):
    """Runs the command in each namespace at once, with the node's number in the place of NODE."""
    run_together([command.replace("NODE", str(node)) for node in range(nodes)])
