# Each GPU holds the whole student. The launch command gives the numbers of nodes and processes.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
rdzv_backend: static
same_network: true
