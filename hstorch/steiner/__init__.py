"""A parse DAG as plain arrays, and its solvers. Knows nothing of torch or images."""
