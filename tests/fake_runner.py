"""A `Runner` with a fake clock. It works in the test's own process, so that a test can steer and watch it."""

import random

from tilewatch.device.child import Failure, Refused, WrongOutput
from tilewatch.device.faults import DeviceError
from tilewatch.device.jobs import Job
from tilewatch.device.opencl.discovery import pick_device
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import Setup

INFO = DeviceInfo(
    "Fake", "Nobody", "Fake", "1.0", "cpu", 2, 8, 1, 4096, 1 << 19, 1 << 30, 1 << 32, 0, 0, False, "none", 1
)


class FakeRunner:
    """A kernel takes `thread_tile.m` per cent of 1 ms, except that 4 takes 1 ms and 1 takes 2 ms."""

    backend = "none"
    loads_vary = False
    obeys_cold = True
    capacity = None

    def __init__(self):
        self.info = INFO
        self.drivers = None  # in place of `info`: several devices, and whether each works
        self.dead = None  # why nothing runs
        self.random = random.Random(0)
        self.noise, self.drift = 0.002, 1.0
        # Factors of the time: of a config, of a layer, of each use, and of each load.
        self.cost = lambda config: {4: 100, 1: 200}.get(config.tile("m"), config.tile("m")) / 100
        self.work = lambda layer: 1.0
        self.bias = lambda config: 1.0
        self.settle = lambda layer, config: 1.0
        # What gives wrong output, is too large, or crashes: values of `thread_tile.m`, or names of layers.
        self.broken, self.beyond, self.crashing = set(), set(), set()
        self.setup = lambda config: Setup()
        self.cache = None  # what the samples that are being taken were asked for
        self.timed, self.paired = [], []
        self.process = -1  # counts them
        self.before_sampling = lambda: None
        self._on_record = tuple

    def as_opencl(self, planner, on_record, saved):
        self._on_record = on_record
        return self

    def devices(self):
        return [self.info] if self.drivers is None else [*self.drivers]

    def select_device(self, selector):
        return pick_device(self.devices(), selector, self._on_record(), self._works)

    recall_device = select_device

    def _works(self, device):
        return self.drivers is None or self.drivers[device]

    def admit(self, device):
        if not self._works(device):
            raise DeviceError(f"{device.name} cannot run a test kernel")

    def check_device_works(self, device):
        self.admit(device)
        if self.dead:
            raise DeviceError(self.dead)

    def add_control(self, layer, program):
        """`check_device_works` is control enough."""

    def controls(self, failed, device):
        return None

    def unusable_device(self, device, failure):
        return DeviceError(str(failure))

    def job(self, layer, program, device):
        return _CompiledJob(layer, program, None, program.key)

    def new_process(self, cache=None):
        self.process += 1
        return _FakeProcess(self)


class _CompiledJob(Job):
    def is_compiled(self):
        return True

    def mark_compiled(self, seconds):
        return seconds


class _FakeProcess:
    """Answers as a `Bench` in a child process would."""

    def __init__(self, fake):
        self._fake, self._layer, self._loaded = fake, None, {}

    def call(self, method, *arguments, limit):
        return None if ":" in method else getattr(self, method)(*arguments)

    def close(self):
        self._loaded.clear()

    kill = drop_all = close

    def select(self, layer, programs, cache, problem):
        self._layer, self._fake.cache = layer, cache

    def compile(self, job):
        """There is nothing to compile."""

    def load(self, job, exact_too):
        fake, names = self._fake, {job.program.tile("m"), job.layer.name}
        if fake.dead or names & fake.crashing:
            raise Failure("crashed (Aborted)")
        if names & fake.broken:
            raise WrongOutput(job.program.key, "wrong output")
        if names & fake.beyond:
            raise Refused("too many threads")
        if (key := (job.layer.key, job.program.key)) not in self._loaded:
            self._loaded[key] = job.program, fake.settle(job.layer, job.program)
        return 1e-3, fake.setup(job.program)

    def drop(self, layer):
        self._loaded = {key: each for key, each in self._loaded.items() if key[0] != layer.key}

    def sample(self, programs, count):
        fake, loaded = self._fake, [self._loaded[self._layer.key, key] for key in programs]
        fake.before_sampling()
        if len(loaded) <= 2:
            log = fake.timed if len(loaded) == 1 else fake.paired
            log.append((self._layer.name, *(config.tile("m") for config, _ in loaded)))
        return [tuple(self._seconds(*each) for each in loaded) for _ in range(count)]

    def _seconds(self, config, settled):
        fake = self._fake
        seconds = 1e-3 * fake.cost(config) * fake.work(self._layer) * settled * fake.drift * fake.bias(config)
        return seconds * fake.random.lognormvariate(0, fake.noise)
