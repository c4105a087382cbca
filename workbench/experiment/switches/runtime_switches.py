"""ORTModule's switches for GPU kernels, checks, fallback and debugging."""

from workbench.experiment.switches.switch import Switch

_SKIPPED_BY_DEFAULT = ("SKIP_CHECK_DEVICE", "SKIP_CHECK_BUILD_GRADIENT", "SKIP_CHECK_EXECUTION_AGENT")
_FALLBACK_POLICIES = (
    "FALLBACK_DISABLE",
    "FALLBACK_FORCE_TORCH_FORWARD",
    "FALLBACK_FORCE_TORCH_BACKWARD",
    "FALLBACK_UNSUPPORTED_DEVICE",
    "FALLBACK_UNSUPPORTED_DATA",
    "FALLBACK_UNSUPPORTED_TORCH_MODEL",
    "FALLBACK_UNSUPPORTED_ONNX_MODEL",
    "FALLBACK_BAD_INITIALIZATION",
)

RUNTIME_SWITCHES = (
    Switch(
        "conv_algo_search", "choice", "HEURISTIC", "GPU",
        "How cuDNN picks convolution algorithms. EXHAUSTIVE times them all for each new shape, which helps "
        "convolutional models with batches of one shape.",
        env="ORTMODULE_CONV_ALGO_SEARCH", needs="cuda", choices=("HEURISTIC", "EXHAUSTIVE"), shows_in="session",
    ),
    Switch(
        "use_external_gpu_allocator", "bool", True, "GPU",
        "Has ORT share PyTorch's GPU memory pool. Off, ORT keeps a pool of its own, which costs memory "
        "but saves a call into Python for each tensor; that can help models with very many small operators.",
        needs="cuda", shows_in="session",
    ),
    Switch(
        "use_efficient_attention", "bool", False, "GPU",
        "Replaces attention written out as matrix products with PyTorch's memory-efficient kernel. ORT's patterns "
        "match nothing in current models, so use aten_sdpa_fallback.",
        env="ORTMODULE_USE_EFFICIENT_ATTENTION", needs="attention_patterns",
    ),
    Switch(
        "enable_tuning", "bool", False, "GPU",
        "Times several kernels for each tunable operator on first use, and keeps the fastest. Helps long runs with "
        "batches of one shape, above all with Triton.",
        env="ORTMODULE_ENABLE_TUNING", needs="cuda", shows_in="session",
    ),
    Switch(
        "max_tuning_duration_ms", "int", 0, "GPU",
        "The longest that tuning may time one kernel; 0 means no limit. Set it when tuning makes set-up too slow.",
        env="ORTMODULE_MAX_TUNING_DURATION_MS", needs="cuda", minimum=0, maximum=3_600_000, shows_in="session",
    ),
    Switch(
        "tuning_results_path", "path", "", "GPU",
        "A folder for tuning results: written when enable_tuning is on, read when it is off. Saves tuning again.",
        env="ORTMODULE_TUNING_RESULTS_PATH", needs="cuda", shows_in="session",
    ),
    Switch(
        "enable_triton", "bool", False, "Triton",
        "Fuses chains of element-wise operators and reductions into generated Triton kernels. Helps models with "
        "many small operators.",
        env="ORTMODULE_USE_TRITON", needs="triton",
    ),
    Switch(
        "use_flash_attention", "bool", False, "Triton",
        "Replaces attention with a Triton flash-attention kernel. That kernel is written for Triton 2, so use "
        "aten_sdpa_fallback.",
        env="ORTMODULE_USE_FLASH_ATTENTION", needs="triton_2",
    ),
    Switch(
        "triton_config_file", "path", "", "Triton",
        "A JSON file that lists the operators that Triton may fuse. Helps to keep a slow or faulty one out.",
        env="ORTMODULE_TRITON_CONFIG_FILE", needs="triton",
    ),
    Switch(
        "triton_debug", "bool", False, "Triton",
        "Writes each generated Triton kernel to the folder triton_debug, for when one gives wrong results.",
        env="ORTMODULE_TRITON_DEBUG", needs="triton", shows_in="nothing",
    ),
    Switch(
        "skip_check", "list", _SKIPPED_BY_DEFAULT, "Checks and fallback",
        "ORT's own checks that are left out after the first step; SKIP_CHECK_DISABLED makes them all. A plain "
        "ORTModule needs them when the inputs' structure or the frozen weights change. wrap notices that by itself.",
        env="ORTMODULE_SKIPCHECK_POLICY", choices=("SKIP_CHECK_DISABLED", *_SKIPPED_BY_DEFAULT), shows_in="session",
    ),
    Switch(
        "fallback_policy", "list", ("FALLBACK_DISABLE",), "Checks and fallback",
        "The failures after which PyTorch runs the model instead. Stock ORTModule allows the four UNSUPPORTED "
        "kinds; here it is off, so that PyTorch is never timed under ORT's name. Helps a job that must not stop.",
        env="ORTMODULE_FALLBACK_POLICY", choices=_FALLBACK_POLICIES, shows_in="session",
    ),
    Switch(
        "fallback_retry", "bool", False, "Checks and fallback",
        "After a fallback, tries ORT again on every step. Helps when only the odd batch is unsupported.",
        env="ORTMODULE_FALLBACK_RETRY", shows_in="session",
    ),
    Switch(
        "log_level", "choice", "WARNING", "Debugging",
        "How much ORTModule logs. INFO adds its set-up times and recompute plans; DEVINFO adds what each graph "
        "transformer did.",
        env="ORTMODULE_LOG_LEVEL", choices=("VERBOSE", "DEVINFO", "INFO", "WARNING", "ERROR", "FATAL"),
        shows_in="session",
    ),
    Switch(
        "print_input_density", "bool", False, "Debugging",
        "Prints, on every step, the share of labels and tokens that count, where a sparse optimizer is at work. "
        "Helps to see whether the first batch was typical.",
        env="ORTMODULE_PRINT_INPUT_DENSITY",
    ),
    Switch(
        "print_memory_stat_by_step", "bool", False, "Debugging",
        "Prints memory use before and after forward and backward, on the first ten steps and then at powers of two. "
        "Helps to find the phase in which memory peaks.",
        env="ORTMODULE_PRINT_MEMORY_STATS", shows_in="session",
    ),
    Switch(
        "save_onnx", "bool", False, "Debugging",
        "Saves the graph at each stage under save_onnx_path. Useful with wrap; a comparison always keeps its graphs.",
        shows_in="nothing",
    ),
    Switch(
        "onnx_prefix", "str", "model", "Debugging",
        "The start of the file names that save_onnx writes. Keeps several models' graphs apart.",
        shows_in="nothing",
    ),
    Switch(
        "save_onnx_path", "path", "", "Debugging",
        "The folder that save_onnx writes to; the working directory when empty.",
        env="ORTMODULE_SAVE_ONNX_PATH", shows_in="nothing",
    ),
    Switch(
        "json_config_path", "path", "", "Debugging",
        "A file in ORTModule's own JSON format from which to take more switches. Helps when you already have one.",
        env="ORTMODULE_JSON_CONFIG_PATH", shows_in="nothing",
    ),
)  # fmt: skip
