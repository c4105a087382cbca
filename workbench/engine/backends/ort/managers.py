"""ORT's two execution managers, configured from one module's switches in place of the process's environment."""

import glob
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Self

import onnxruntime
import torch
from onnxruntime.capi._pybind_state import Severity
from onnxruntime.training.ortmodule._fallback import _FallbackManager
from onnxruntime.training.ortmodule._graph_transition_manager import GraphTransitionManager
from onnxruntime.training.ortmodule._inference_manager import InferenceManager
from onnxruntime.training.ortmodule._training_manager import TrainingManager
from onnxruntime.training.ortmodule._utils import get_device_from_module_and_inputs

from workbench.engine.backends.ort import backward, hooks, randomness, settings
from workbench.engine.backends.ort.capture import share
from workbench.engine.backends.ort.context import Setup, setting_up
from workbench.engine.backends.ort.cuda import provider
from workbench.engine.backends.ort.environment import ort_environment
from workbench.engine.backends.ort.export import saved_graphs, static_shapes
from workbench.engine.backends.ort.kernels import callbacks, slow_operators, threads
from workbench.engine.backends.ort.mends import hidden_broadcast, memory_pattern, memory_stats
from workbench.engine.garbage import only_young_collections
from workbench.engine.overlays import replaced
from workbench.experiment.switches import SWITCHES
from workbench.experiment.switches.check import check_available, read_plan_file
from workbench.experiment.switches.plans import ort_plan


class _Transition(GraphTransitionManager):
    setup: Setup

    def get_post_processed_model(self, args: Any, kwargs: Any) -> Any:
        if self._exported_model_info is None:
            self._check_device(args, kwargs)
        with setting_up(self.setup):
            try:
                return super().get_post_processed_model(args, kwargs)
            except BaseException:
                saved_graphs.collect(self.setup)
                raise

    def _check_device(self, args: Any, kwargs: Any) -> None:
        """The module may have moved since it was wrapped, so only now is its device known."""
        self._device = get_device_from_module_and_inputs(self.setup.module, args, kwargs)
        for name, value in self.setup.switches.items():
            if SWITCHES[name].needs and value != SWITCHES[name].default:
                check_available(name, str(self._device))


class Fallback(_FallbackManager):
    """Remembers why PyTorch took over, which ORT forgets at once when it is set to retry."""

    setup: Setup

    def fallback(self, log_level: Any, /, *args: Any, **kwargs: Any) -> Any:
        lines = [line.strip() for line in str(self._exception).splitlines() if line.strip()]
        # An export error holds a whole traceback. Its cause is the last line that names an exception.
        causes = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)]
        self.setup.fallback_reason = (causes[-1:] or lines or [type(self._exception).__name__])[0]
        return super().fallback(log_level, *args, **kwargs)


@contextmanager
def _without_remarks(setup: Setup) -> Iterator[None]:
    """At the default level, hide the set-up's warnings: of nodes that rightly get no gradient, and unused constants."""
    with ExitStack() as stack:
        if setup.switches["log_level"] == "WARNING":
            onnxruntime.set_default_logger_severity(int(Severity.ERROR))
            stack.callback(onnxruntime.set_default_logger_severity, int(Severity.WARNING))
        yield


class _Configured:
    """What both managers add to ORT's. Comes first among their bases."""

    _runtime_options: Any
    _runtime_inspector: Any
    _onnx_models: Any
    _debug_options: Any
    _export_mode: Any
    _fallback_manager: Any
    _graph_transition_manager: Any
    _execution_agent: Any
    _device: Any
    _flattened_module: Any
    _logger: Any
    unfinished: backward.Unfinished | None = None
    may_draw = False

    def __init__(self, setup: Setup, flattened: torch.nn.Module, fallback: Any, logger: Any) -> None:
        self.setup = setup
        self._static_shapes: list[torch.Size] | None = None
        self._tf32: bool | None = None
        self._plan_file: IO[str] | None = None
        with ort_environment({}):
            self._stock.__init__(flattened, settings.debug_options(setup), fallback, logger)
        settings.set_runtime_options(self._runtime_options, setup)
        if setup.switches["enable_mem_pattern"]:
            self._gradient_accumulation_manager = memory_pattern.CopyingOutputs()
        self._runtime_inspector.memory_ob.__class__ = memory_stats.PrintingObserver
        self._runtime_inspector.memory_ob.enable_memory_stats_by_step(setup.switches["print_memory_stat_by_step"])

    @property
    def _stock(self) -> Any:
        return super()

    def sibling(self) -> Self:
        """Return a manager for another graph of the same module."""
        asked = self.setup
        setup = Setup(asked.module, asked.switches, asked.training, asked.graph_dir, asked.profile_prefix)
        return type(self)(setup, self._flattened_module, self._fallback_manager, self._logger)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.setup.switches["use_static_shape"]:
            shapes = static_shapes.batch_shapes(args, kwargs)
            if shapes != self._static_shapes:
                self._static_shapes, self._execution_agent = shapes, None
        if self._execution_agent and self._shows_hidden_broadcast(args, kwargs):
            self._execution_agent = None
        if self.unfinished and self.unfinished.abandoned():
            self._execution_agent = None
        if self._tf32 is not None and self._tf32 != provider.tf32_allowed():  # a session cannot change it
            self._execution_agent = None
        if self._execution_agent is None:
            # Upstream fault: after a set-up that failed past the export, the next call skips the rest and runs None.
            self._graph_transition_manager._exported_model_info = None
            with only_young_collections():
                return self._stock.forward(*args, **kwargs)
        return self._stock.forward(*args, **kwargs)

    def _shows_hidden_broadcast(self, args: Any, kwargs: Any) -> bool:
        processed = self._graph_transition_manager._post_export_processed_model_info
        return self.setup.training and hidden_broadcast.shows_later(processed, self.setup, args, kwargs)

    def _initialize_graph_transition_manager(self) -> None:
        self._stock._initialize_graph_transition_manager()
        self._graph_transition_manager.__class__ = _Transition
        self._graph_transition_manager.setup = self.setup

    def _initialize_graph_builder(self, *args: Any, **kwargs: Any) -> None:
        with _without_remarks(self.setup):
            self._stock._initialize_graph_builder(*args, **kwargs)

    def _build_graph(self, config: Any) -> None:
        try:
            with _without_remarks(self.setup):
                self._stock._build_graph(config)
            hooks.apply(hooks.AFTER_GRADIENTS, self._onnx_models.optimized_model, self.setup)
            if (saving := self._debug_options.save_onnx_models).save:
                self._onnx_models.save_optimized_model(saving.path, saving.name_prefix, self._export_mode)
        except BaseException:
            self._execution_agent = None
            raise
        finally:
            saved_graphs.collect(self.setup)

    def _get_session_config(self) -> tuple[Any, Any, Any]:
        self.is_rocm_pytorch = bool(torch.version.hip)  # ORT also asks for ROCm's compiler, which is not needed here.
        options, providers, provider_options = self._stock._get_session_config()
        settings.set_session_options(options, self.setup)
        if self._device.type == "cuda":
            provider.prepare(self._device.index)
            provider.set_provider_options(provider_options[0], self.setup)
            self._tf32 = provider.tf32_allowed()
        # Upstream fault: ORT keeps one instance of each provider that is named, so the first session of a process would
        # decide for all whether the CPU has an arena. A session that names none for the CPU makes its own.
        named = [index for index, name in enumerate(providers) if name != "CPUExecutionProvider"]
        return options, [providers[index] for index in named], [provider_options[index] for index in named]

    def _create_execution_agent(self) -> None:
        self._write_plan_file()
        earlier_profiles = self._profiles()
        with setting_up(self.setup), self._listing_plans(), _without_remarks(self.setup):
            callbacks.raising_kept(self._stock._create_execution_agent)()
        saved_graphs.collect(self.setup)
        if self._device.type == "cuda":
            torch.cuda.empty_cache()  # before long-lived tensors settle in the blocks that the trace has left
        graph = self._onnx_models.optimized_model.graph
        for name in ("run_forward", "run_backward") if self.setup.training else ("run_forward",):
            run = getattr(self._execution_agent, name)
            if self._device.type == "cuda":
                setattr(self._execution_agent, name, provider.on_default_stream(run, self._device))
            elif not self.setup.switches["allow_spinning"] and slow_operators.has_work_for_ort(graph):
                setattr(self._execution_agent, name, threads.taking_turns(run))
        exported = self._graph_transition_manager._post_export_processed_model_info._post_export_processed_model
        drops = randomness.has_dropout(exported)
        self.may_draw = drops or any(node.op_type in ("ATen", "PythonOp") for node in exported.graph.node)
        if drops:
            self._execution_agent.run_forward = randomness.seeded(self._execution_agent.run_forward, self._device)
            plans = self._runtime_options.memory_optimizer_config_file_path if self.setup.training else ""
            self.unfinished = backward.Unfinished() if plans and "Dropout" in Path(plans).read_text() else None
        if self.setup.training:
            share.count_callbacks(self._execution_agent, self.setup)
        for profile in self._profiles() - earlier_profiles:
            if profile.stat().st_size:  # from the session that ORT makes, and drops, to look for recompute plans
                profile.unlink()

    @contextmanager
    def _listing_plans(self) -> Iterator[None]:
        """Upstream fault: ORT lists the recompute plans in a second session, which is the same if none is applied."""
        observer, options = self._runtime_inspector.memory_ob, self._runtime_options
        applies_plans = options.memory_optimization_level or options.memory_optimizer_config_file_path
        if applies_plans or not (self.setup.training and observer.is_enabled()):
            yield
            return
        with replaced(observer, "_is_enabled", False):
            yield
        observer.find_memory_optimization_opportunity(self._execution_agent, options)

    def _log_feature_stats(self) -> None:
        """The last step of ORT's set-up, after which nothing reads the plan files."""
        self._stock._log_feature_stats()
        observer = self._runtime_inspector.memory_ob
        path = self._runtime_options.memory_optimizer_config_file_path if self.setup.training else ""
        _, table = observer.display_memory_optimization_plans(path, details=True)
        self.setup.recompute_log = table.get_string() if table else ""
        for file in (self._plan_file, observer._json_file_for_layerwise_recompute):
            if file:
                file.close()
        self._plan_file = observer._json_file_for_layerwise_recompute = None

    def _write_plan_file(self) -> None:
        plans = [ort_plan(plan) for plan in self.setup.switches["recompute_plans"]]
        if path := self.setup.switches["memory_optimizer_config_file_path"]:
            plans = read_plan_file(path)
        if plans:
            self._plan_file = tempfile.NamedTemporaryFile("w", suffix=".json")  # noqa: SIM115
            json.dump(plans, self._plan_file)
            self._plan_file.flush()
        self._runtime_options.memory_optimizer_config_file_path = self._plan_file.name if self._plan_file else ""

    def _profiles(self) -> set[Path]:
        prefix = self.setup.profile_prefix
        return set(prefix.parent.glob(f"{glob.escape(prefix.name)}_????-??-??_*.json")) if prefix else set()

    def __getstate__(self) -> dict[str, Any]:
        # Upstream fault: copying or pickling fails without a GPU, where these are never set.
        for name in ("_torch_alloc", "_torch_free", "_torch_empty_cache"):
            vars(self).setdefault(name, None)
        return self._stock.__getstate__() | {"unfinished": None}


class Training(_Configured, TrainingManager):
    """Runs forward and backward."""

    def _create_autofunction_class(self) -> Any:
        return backward.checked_function(self, super()._create_autofunction_class())


class Inference(_Configured, InferenceManager):
    """Runs forward where no gradient is wanted."""
