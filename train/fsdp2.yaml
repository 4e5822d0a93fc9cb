# The student is spread over the GPUs. The launch command gives the numbers of nodes and processes.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
rdzv_backend: static
same_network: true
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT  # rank 0 writes each checkpoint, and any number of GPUs can resume from it
  fsdp_cpu_ram_efficient_loading: true
  fsdp_offload_params: false
