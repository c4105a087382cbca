"""The half that imports torch. It runs in workers and in training loops, never in a front end."""
