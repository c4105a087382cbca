"""ORTModule's switches that shape the graph: what is computed, what is kept, and how the model is exported."""

from workbench.experiment.switches.switch import Switch

GRAPH_SWITCHES = (
    Switch(
        "enable_compute_optimizer", "bool", True, "Compute",
        "Moves slices and gathers earlier in the graph, so that work on rows that are thrown away is never done. "
        "Helps masked language models most. Turning it off also turns off the label and embedding optimizers.",
        env="ORTMODULE_ENABLE_COMPUTE_OPTIMIZER", common=True,
    ),
    Switch(
        "enable_label_sparse_optimizer", "bool", True, "Compute",
        "Skips the output layer and the loss for ignored labels. Helps when the first batch ignores over 10% of its "
        "labels and an nn.CrossEntropyLoss is a submodule of the model (see loss_as_submodule).",
        env="ORTMODULE_ENABLE_LABEL_SPARSE_OPTIMIZER", common=True,
    ),
    Switch(
        "enable_embedding_sparse_optimizer", "bool", True, "Compute",
        "Padding elimination: drops padding tokens after the embedding. Helps when over 10% of the first batch is "
        "padding and the embedding has a padding_idx. ORT does this only on CUDA; on the CPU it changes nothing.",
        env="ORTMODULE_ENABLE_EMBEDDING_SPARSE_OPTIMIZER",
    ),
    Switch(
        "enable_grad_acc_optimization", "bool", False, "Compute",
        "Keeps values that depend on the weights alone until the weights change. Helps with gradient accumulation, "
        "above all in mixed precision, where every weight is cast.",
    ),
    Switch(
        "use_static_shape", "bool", False, "Compute",
        "Builds the graph for the first batch's exact shapes, so that shape arithmetic folds away. Helps small "
        "models with batches of one shape. Each change of shape builds the graph again, which takes seconds.",
        common=True,
    ),
    Switch(
        "aten_sdpa_fallback", "bool", False, "Compute",
        "Has PyTorch run scaled_dot_product_attention with its fused kernels, where ORT would spell it out as matrix "
        "products and keep every score. Helps with long sequences, in time and memory.",
        env="ORTMODULE_ATEN_SDPA_FALLBACK",
    ),
    Switch(
        "memory_optimization_level", "int", 0, "Memory",
        "Recomputes activations in backward instead of keeping them. 0: only the plans that you name. 1: every plan, "
        "layer by layer. 2: also plans that keep a smaller tensor in place of a larger. Helps when activations limit "
        "the batch size; costs time.",
        env="ORTMODULE_MEMORY_OPT_LEVEL", minimum=0, maximum=2, common=True,
    ),
    Switch(
        "memory_optimizer_config_file_path", "path", "", "Memory",
        'A JSON file that lists the recompute plans to apply at level 0, such as ["BiasGelu+:1:-1"]. Helps when you '
        "already have such a file; recompute_plans does the same without one.",
        env="ORTMODULE_MEMORY_OPT_CONFIG",
    ),
    Switch(
        "recompute_probe_config", "choice", "1:0", "Memory",
        "Where to look for recompute plans. First digit: 0 for cheap operators only, 1 for matrix products too. "
        "Second digit: 1 to stop at transformer layer boundaries. Levels 1 and 2 use 1:1 unless you set this. "
        "Use 0:1 when recomputing costs too much time.",
        choices=("0:0", "0:1", "1:0", "1:1"),
    ),
    Switch(
        "use_memory_efficient_gradient", "bool", False, "Memory",
        "Computes layer normalisation's gradient from its output, so that its input need not be kept. Saves one "
        "activation for each such layer. It divides by the layer's weights, so none of them may be zero.",
    ),
    Switch(
        "enable_mem_efficient_grad_management", "bool", False, "Memory",
        "Hands each weight's gradient to PyTorch as soon as it is ready, not all at the end of backward. Lowers the "
        "peak with gradient accumulation.",
        env="ORTMODULE_ENABLE_MEM_EFFICIENT_GRAD_MGMT",
    ),
    Switch(
        "enable_zero_stage3_support", "bool", False, "Memory",
        "Lets ORTModule run under DeepSpeed's ZeRO stage 3, which spreads the weights over several GPUs.",
        env="ORTMODULE_ENABLE_ZERO_STAGE3", needs="deepspeed",
    ),
    Switch(
        "propagate_cast_ops_strategy", "choice", "FLOOD_FILL", "Mixed precision",
        "How casts between float16 and float32 are moved so that fewer remain. Helps in fp16 training. "
        "INSERT_AND_REDUCE runs some operators in float16 even in float32 training, which changes the gradients.",
        choices=("NONE", "INSERT_AND_REDUCE", "FLOOD_FILL"),
    ),
    Switch(
        "propagate_cast_ops_level", "int", 1, "Mixed precision",
        "Which operators may move to float16. -1: none. 0: those in propagate_cast_ops_allow. 1: also those that "
        "only move data. 2: also dropout, layer normalisation and the like, which is faster and less exact.",
        minimum=-1, maximum=2,
    ),
    Switch(
        "propagate_cast_ops_allow", "list", (), "Mixed precision",
        "More ONNX operators that may run in float16, such as Softmax. Helps in fp16 training when casts around "
        "one operator show in the profile.",
    ),
    Switch(
        "onnx_opset_version", "int", 17, "Export",
        "The ONNX operator set to export to. Raise it when the exporter says that an operator needs a newer one.",
        env="ORTMODULE_ONNX_OPSET_VERSION", minimum=12, maximum=20,
    ),
    Switch(
        "run_symbolic_shape_infer", "bool", True, "Export",
        "Works out tensor shapes before optimising; many fusions need them. Turn it off only if this step fails "
        "on your model.",
    ),
    Switch(
        "enable_custom_autograd_function", "bool", True, "Export",
        "Runs each torch.autograd.Function with its own backward. Off, its forward is traced and its backward is "
        "ignored, which is faster but right only if the two agree; label sparsity is lost too.",
        env="ORTMODULE_ENABLE_CUSTOM_AUTOGRAD",
    ),
    Switch(
        "allow_autograd_checkpoint", "bool", False, "Export",
        "Lets reentrant torch.utils.checkpoint blocks through the export, to be run by PyTorch. Usually "
        "memory_optimization_level=1 serves better.",
        env="ORTMODULE_ALLOW_AUTOGRAD_CHECKPOINT",
    ),
    Switch(
        "deepcopy_before_model_export", "bool", True, "Export",
        "Makes the trial run before the export on a copy of the model, which shares its weights.",
        env="ORTMODULE_DEEPCOPY_BEFORE_MODEL_EXPORT", shows_in="session",
    ),
    Switch(
        "ortmodule_cache_dir", "path", "", "Export",
        "A folder in which exported graphs are kept for later runs. Shortens the set-up of large models.",
        env="ORTMODULE_CACHE_DIR", shows_in="session",
    ),
)  # fmt: skip
