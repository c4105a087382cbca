"""Switches that the workbench adds. At their defaults, ORTModule is as its makers ship it."""

from workbench.experiment.switches.switch import BACKENDS, Switch

WORKBENCH_SWITCHES = (
    Switch(
        "recipe", "choice", "stock", "Export",
        "Sets the defaults of other switches. stock: the backend as shipped. safe: under ort, capture=guarded, "
        "torch_fallback and skip_frozen_weights, which train any model as PyTorch does. fast: safe, and the switches "
        "that make a step quicker on this device.",
        choices=("stock", "safe", "fast"), common=True, origin="workbench", shows_in="session", backends=BACKENDS,
    ),
    Switch(
        "capture", "choice", "trace", "Export",
        "How the model becomes a graph. trace records one run of forward and repeats it. guarded follows branches, "
        "loops, Python state and hooks as PyTorch does, and leaves to PyTorch what ORT cannot run. Its set-up is "
        "slower.",
        choices=("trace", "guarded"), origin="workbench", shows_in="session",
    ),
    Switch(
        "loss_as_submodule", "bool", False, "Compute",
        "Leaves out the per-token logits that a transformers model returns beside its loss in training, so that "
        "unlabelled tokens can be skipped. Under ort it also moves the loss into a submodule, where label sparsity "
        "looks for it.",
        common=True, origin="workbench", backends=BACKENDS,
    ),
    Switch(
        "skip_frozen_weights", "bool", False, "Compute",
        "Leaves out the gradients of weights that have requires_grad=False, which stock ORTModule computes and throws "
        "away. Helps LoRA and any other training with most weights frozen.",
        origin="workbench",
    ),
    Switch(
        "skip_unused_tokens", "bool", False, "Compute",
        "Leaves out of each layer the tokens on which the result cannot depend: padding, ignored labels, and those "
        "that a classifier never reads. Under ort, it turns on capture=guarded.",
        origin="workbench", backends=BACKENDS,
    ),
    Switch(
        "fused_attention", "bool", False, "Compute",
        "Runs scaled_dot_product_attention on each sequence's own tokens, without the padding between them. Under "
        "ort, it turns on capture=guarded.",
        origin="workbench", backends=BACKENDS,
    ),
    Switch(
        "chunked_loss", "bool", False, "Memory",
        "Computes a language model's output layer and its loss for a chunk of the labelled tokens at a time, so that "
        "the whole logits never exist. Under ort, it turns on capture=guarded.",
        origin="workbench", backends=BACKENDS,
    ),
    Switch(
        "fast_dropout", "bool", False, "Compute",
        "Draws dropout's masks from 16 random bits an element, and keeps them as bytes. Changes nothing on a GPU.",
        origin="workbench", backends=("eager", "compile"),
    ),
    Switch(
        "onednn_linear", "bool", False, "Compute",
        "Runs float32 linear layers with oneDNN on AMD processors with AVX-512, which PyTorch's MKL leaves unused "
        "there. Changes nothing on other processors or on a GPU.",
        origin="workbench", backends=("eager", "compile"),
    ),
    Switch(
        "gradient_checkpointing", "bool", False, "Memory",
        "Has PyTorch keep only each layer's input, and compute the layer again in the backward pass. It is the rival "
        "of memory_optimization_level, for transformers' and timm's models.",
        common=True, origin="workbench", backends=("eager",),
    ),
    Switch(
        "torch_kernels", "list", (), "Compute",
        "The groups of operators to run with PyTorch's kernels, where ORT's are slow on the CPU. Helps most models, "
        "best with allow_spinning=false. Changes nothing on a GPU.",
        choices=("activation", "cross_entropy", "dropout", "layer_norm", "convolution", "embedding", "bias"),
        common=True, origin="workbench",
    ),
    Switch(
        "torch_fallback", "bool", False, "Compute",
        "Has PyTorch run each operator that has no ONNX export, or no gradient or kernel in ORT, while ORT runs "
        "the rest. Helps a model that otherwise fails during set-up.",
        common=True, origin="workbench",
    ),
    Switch(
        "recompute_plans", "list", (), "Memory",
        "The memory optimizer's plans to apply, by id, such as BiasGelu. Helps when level 1 saves more memory than "
        "you need and costs too much time. A comparison lists the ids that its model offers.",
        origin="workbench",
    ),
    Switch(
        "intra_op_num_threads", "int", 0, "Session",
        "The threads that ORT uses within one operator; 0 means one for each physical core. Set it when the "
        "process may use only some of the machine's cores.",
        minimum=0, maximum=1024, origin="workbench", shows_in="session",
    ),
    Switch(
        "allow_spinning", "bool", True, "Session",
        "Lets ORT's idle threads spin while they wait for work. Turning it off helps on few cores, where they "
        "compete with PyTorch's threads during the optimizer step.",
        common=True, origin="workbench", shows_in="session",
    ),
    Switch(
        "enable_cpu_mem_arena", "bool", True, "Session",
        "Has ORT keep the CPU memory that it frees, for reuse. Turning it off lowers the peak and costs some time.",
        origin="workbench", shows_in="session",
    ),
    Switch(
        "enable_mem_pattern", "bool", False, "Session",
        "Plans a step's tensors as one block, from the pattern of an earlier step. Can help small models with "
        "batches of one shape.",
        origin="workbench", shows_in="session",
    ),
)  # fmt: skip
