"""What a backend runs of another library's training step. `enable` and a comparison share it, and so train alike."""
