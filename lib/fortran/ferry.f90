! Written by scripts/generate_bindings.py: do not edit.
! Ferry's Fortran 2018 module, over the C interface of <ferry/ferry.h>. Compile it with your own compiler.
!
! Arrays     ferry_array(a) describes an array or a section as it lies, and copies nothing. The contracts list extents
!            from the slowest, so what they call x [tokens, hidden] is your x(hidden, tokens). Give arrays the target
!            attribute. On a GPU, call ferry_array within `use_device_addr`, or ferry_array_at with a device address.
! Index base 0, for every id, position, slot, page and sequence that is passed or returned: expert e is w(:, :, e + 1).
! Errors     Functions give FERRY_OK or a failure, whose text ferry_last_error() then has.
module ferry
  use, intrinsic :: iso_c_binding
  implicit none
  private

  integer(c_int32_t), parameter, public :: FERRY_OK = 0, FERRY_FAILED = 1, FERRY_OUT_OF_MEMORY = 2, &
      FERRY_NO_DEVICE = 3, FERRY_WORKSPACE_TOO_SMALL = 4
  integer(c_int32_t), parameter, public :: FERRY_BF16 = 1, FERRY_F16 = 2, FERRY_E4M3 = 3, FERRY_E4M3_FNUZ = 4, &
      FERRY_E2M1X2 = 5, FERRY_E8M0 = 6, FERRY_I32 = 7, FERRY_I64 = 8, FERRY_F64 = 9, FERRY_F32 = 10, &
      FERRY_BOOLEAN = 11, FERRY_Q4_0 = 12, FERRY_Q4_1 = 13, FERRY_Q5_0 = 14, FERRY_Q5_1 = 15, FERRY_Q8_0 = 16, &
      FERRY_Q2_K = 17, FERRY_Q3_K = 18, FERRY_Q4_K = 19, FERRY_Q5_K = 20, FERRY_Q6_K = 21, FERRY_IQ2_XXS = 22, &
      FERRY_IQ2_XS = 23, FERRY_IQ2_S = 24, FERRY_IQ3_XXS = 25, FERRY_IQ3_S = 26, FERRY_IQ4_NL = 27, FERRY_IQ4_XS = 28, &
      FERRY_MXFP4_GGUF = 29
  integer(c_int32_t), parameter, public :: FERRY_KERNELS_AUTO = 0, FERRY_KERNELS_PORTABLE = 1, FERRY_KERNELS_TUNED = 2
  integer(c_int32_t), parameter, public :: FERRY_ACTIVATIONS_WIDE = 1, FERRY_ACTIVATIONS_FP8 = 2, &
      FERRY_ACTIVATIONS_AUTO = 3, FERRY_ACTIVATIONS_INT8 = 4
  integer(c_int32_t), parameter, public :: FERRY_ROW_MAJOR = 101, FERRY_COLUMN_MAJOR = 102, FERRY_NO_TRANSPOSE = 111, &
      FERRY_TRANSPOSE = 112
  integer(c_int32_t), parameter, public :: FERRY_SCALE_USUAL = 0, FERRY_SCALE_ROUND_UP = 1, FERRY_SCALE_FLOOR = 2, &
      FERRY_SCALE_EVEN = 3, FERRY_SCALE_LEAST_ERROR = 4
  integer(c_int32_t), parameter, public :: FERRY_SUM = 0, FERRY_SUM_OF_SQUARES = 1, FERRY_MAX = 2, FERRY_MIN = 3, &
      FERRY_MAX_ABS = 4, FERRY_MEAN = 5, FERRY_PRODUCT = 6
  integer(c_int32_t), parameter, public :: FERRY_IDENTITY = 0, FERRY_RELU = 1, FERRY_GELU = 2, FERRY_GELU_TANH = 3, &
      FERRY_TANH = 4, FERRY_SILU = 5
  integer(c_int32_t), parameter, public :: FERRY_SIGMOID = 6, FERRY_SOFTPLUS = 7, FERRY_ELU = 8, FERRY_HARD_SWISH = 9, &
      FERRY_NEGATE = 10, FERRY_ABS = 11, FERRY_SIGN = 12, FERRY_FLOOR = 13, FERRY_CEIL = 14, FERRY_ROUND = 15, &
      FERRY_SQRT = 16, FERRY_EXP = 17, FERRY_EXPM1 = 18, FERRY_LOG = 19, FERRY_LOG1P = 20, FERRY_SIN = 21, &
      FERRY_COS = 22, FERRY_TAN = 23, FERRY_ATAN = 24, FERRY_ERF = 25, FERRY_IS_NAN = 26, FERRY_LOGICAL_NOT = 27
  integer(c_int32_t), parameter, public :: FERRY_ADD = 0, FERRY_SUBTRACT = 1, FERRY_MULTIPLY = 2, FERRY_DIVIDE = 3, &
      FERRY_POWER = 4, FERRY_MAXIMUM = 5, FERRY_MINIMUM = 6, FERRY_MODULO = 7, FERRY_REMAINDER = 8, FERRY_PRELU = 9, &
      FERRY_EQUAL = 10, FERRY_NOT_EQUAL = 11, FERRY_LESS = 12, FERRY_LESS_EQUAL = 13, FERRY_GREATER = 14, &
      FERRY_GREATER_EQUAL = 15, FERRY_LOGICAL_AND = 16, FERRY_LOGICAL_OR = 17
  integer(c_int32_t), parameter, public :: FERRY_PAD_ZEROS = 0, FERRY_PAD_REFLECT = 1, FERRY_PAD_CIRCULAR = 2, &
      FERRY_PAD_REPLICATE = 3
  integer(c_int32_t), parameter, public :: FERRY_POOL_MAX = 0, FERRY_POOL_MEAN = 1, FERRY_POOL_MEAN_WITH_PADDING = 2
  integer(c_int32_t), parameter, public :: FERRY_NEAREST = 0, FERRY_LINEAR_CELLS = 1, FERRY_LINEAR_CORNERS = 2, &
      FERRY_CUBIC_CELLS = 3, FERRY_CUBIC_CORNERS = 4
  integer(c_int32_t), parameter, public :: FERRY_INTERLEAVED = 0, FERRY_HALF_SPLIT = 1
  integer(c_int32_t), parameter, public :: FERRY_SCORE_SIGMOID = 0, FERRY_SCORE_SOFTMAX = 1, &
      FERRY_SCORE_SQRT_SOFTPLUS = 2
  integer(c_int32_t), parameter, public :: FERRY_NO_MASK = 0, FERRY_CAUSAL = 1
  integer(c_int32_t), parameter, public :: FERRY_BATCH_FIRST = 1, FERRY_BATCH_LAST = 2
  integer(c_int32_t), parameter, public :: FERRY_CACHE_WIDE = 0, FERRY_CACHE_FP8 = 1, FERRY_CACHE_FP4 = 2
  integer(c_int32_t), parameter, public :: FERRY_STEP_AUTO = 0, FERRY_STEP_LAUNCHES = 1, FERRY_STEP_GRAPH = 2, &
      FERRY_STEP_RESIDENT = 3
  integer(c_int32_t), parameter, public :: FERRY_START_FRESH = 0, FERRY_START_APPEND = 1, FERRY_START_REUSE_PREFIX = 2
  integer(c_int32_t), parameter, public :: FERRY_FINISH_NONE = 0, FERRY_FINISH_END_ID = 1, &
      FERRY_FINISH_CONTEXT_LIMIT = 2, FERRY_FINISH_NOT_FINITE = 3
  integer(c_int32_t), parameter, public :: FERRY_TRANSPORT_AUTO = 0, FERRY_TRANSPORT_STAGED = 1, &
      FERRY_TRANSPORT_DIRECT = 2, FERRY_TRANSPORT_NCCL = 3

  type, bind(c), public :: ferry_view
    type(c_ptr) :: data = c_null_ptr
    integer(c_int32_t) :: type = 0
    integer(c_int32_t) :: rank = 0
    integer(c_int64_t) :: extents(8) = 0
    integer(c_int64_t) :: strides(8) = 0
    integer(c_int64_t) :: strided = 0
  end type

  type, bind(c), public :: ferry_context_options
    integer(c_int32_t) :: kernels = 0
    integer(c_int32_t) :: activations = 0
    integer(c_int32_t) :: threads = 0
    integer(c_int32_t) :: spin_wait = 0
    integer(c_int32_t) :: vendor_blas = 0
    integer(c_int32_t) :: by_local_rank = 0
    integer(c_int32_t) :: local_rank = 0
    integer(c_int32_t) :: reserved(9) = 0
  end type

  type, bind(c), public :: ferry_device_info
    type(c_ptr) :: name = c_null_ptr
    type(c_ptr) :: architecture = c_null_ptr
    type(c_ptr) :: pci_address = c_null_ptr
    integer(c_int32_t) :: is_gpu = 0
    integer(c_int32_t) :: number = 0
    integer(c_int32_t) :: compute_units = 0
    integer(c_int32_t) :: wave_width = 0
    integer(c_int32_t) :: has_tuned_kernels = 0
    integer(c_int32_t) :: reserved(7) = 0
  end type

  type, bind(c), public :: ferry_kernel_use
    type(c_ptr) :: op = c_null_ptr
    integer(c_int64_t) :: calls = 0
    integer(c_int32_t) :: tuned = 0
    integer(c_int32_t) :: fp8_activations = 0
    integer(c_int32_t) :: vendor = 0
    integer(c_int32_t) :: int8_activations = 0
    integer(c_int32_t) :: reserved(4) = 0
  end type

  type, bind(c), public :: ferry_weights
    type(ferry_view) :: values = ferry_view()
    type(ferry_view) :: scales = ferry_view()
    integer(c_int64_t) :: block_rows = 0
    integer(c_int64_t) :: block_columns = 0
  end type

  type, bind(c), public :: ferry_window
    integer(c_int64_t) :: size(3) = 0
    integer(c_int64_t) :: stride(3) = 0
    integer(c_int64_t) :: padding(3) = 0
    integer(c_int64_t) :: dilation(3) = 0
    integer(c_int64_t) :: extra(3) = 0
    integer(c_int64_t) :: groups = 0
    integer(c_int64_t) :: mode = 0
  end type

  type, bind(c), public :: ferry_yarn
    real(c_double) :: factor = 0
    integer(c_int64_t) :: original_length = 0
    real(c_double) :: beta_fast = 0
    real(c_double) :: beta_slow = 0
    integer(c_int64_t) :: no_truncation = 0
  end type

  type, bind(c), public :: ferry_rotation
    type(ferry_view) :: frequencies = ferry_view()
    integer(c_int32_t) :: pairing = 0
    real(c_float) :: magnitude = 0
  end type

  type, bind(c), public :: ferry_routing
    type(ferry_view) :: bias = ferry_view()
    integer(c_int64_t) :: groups = 0
    integer(c_int64_t) :: kept_groups = 0
    integer(c_int64_t) :: shared = 0
    integer(c_int32_t) :: scoring = 0
    integer(c_int32_t) :: unnormalized = 0
    real(c_double) :: scale = 0
    integer(c_int64_t) :: reserved(16) = 0
  end type

  type, bind(c), public :: ferry_mlp_weights
    type(ferry_weights) :: gate = ferry_weights()
    type(ferry_weights) :: up = ferry_weights()
    type(ferry_weights) :: down = ferry_weights()
    integer(c_int64_t) :: reserved(40) = 0
  end type

  type, bind(c), public :: ferry_batch
    type(ferry_view) :: page_table = ferry_view()
    type(ferry_view) :: lengths = ferry_view()
    type(ferry_view) :: starts = ferry_view()
  end type

  type, bind(c), public :: ferry_sampling
    real(c_double) :: temperature = 0
    integer(c_int64_t) :: top_k = 0
    real(c_double) :: top_p = 0
    real(c_double) :: min_p = 0
    integer(c_int64_t) :: seed = 0
  end type

  type, bind(c), public :: ferry_embedding
    type(ferry_view) :: table = ferry_view()
    type(ferry_view) :: out = ferry_view()
    type(ferry_view) :: gain = ferry_view()
    type(ferry_view) :: normed = ferry_view()
    real(c_double) :: eps = 0
  end type

  type, bind(c), public :: ferry_attention
    type(ferry_view) :: q = ferry_view()
    type(ferry_view) :: q_rotary = ferry_view()
    type(ferry_view) :: keys = ferry_view()
    type(ferry_view) :: gain = ferry_view()
    type(ferry_view) :: cache = ferry_view()
    type(ferry_rotation) :: rotation = ferry_rotation()
    real(c_double) :: eps = 0
    real(c_double) :: scale = 0
    integer(c_int64_t) :: reserved(24) = 0
  end type

  type, bind(c), public :: ferry_indexer
    type(ferry_view) :: q = ferry_view()
    type(ferry_view) :: weights = ferry_view()
    type(ferry_view) :: keys = ferry_view()
    type(ferry_view) :: gain = ferry_view()
    type(ferry_view) :: bias = ferry_view()
    type(ferry_view) :: cache = ferry_view()
    integer(c_int32_t) :: pairing = 0
    integer(c_int32_t) :: hadamard = 0
    real(c_double) :: eps = 0
    real(c_double) :: scale = 0
  end type

  type, bind(c), public :: ferry_compressor
    type(ferry_view) :: projected = ferry_view()
    type(ferry_view) :: position_bias = ferry_view()
    type(ferry_view) :: gain = ferry_view()
    type(ferry_view) :: recent = ferry_view()
    type(ferry_view) :: cache = ferry_view()
  end type

  type, bind(c), public :: ferry_pooled_indexer
    type(ferry_compressor) :: keys = ferry_compressor()
    type(ferry_view) :: q = ferry_view()
    type(ferry_view) :: weights = ferry_view()
    integer(c_int64_t) :: kept = 0
    integer(c_int64_t) :: hadamard = 0
    real(c_double) :: scale = 0
  end type

  type, bind(c), public :: ferry_pooled_heads
    type(ferry_view) :: q = ferry_view()
    type(ferry_view) :: keys = ferry_view()
    type(ferry_view) :: gain = ferry_view()
    type(ferry_view) :: sinks = ferry_view()
    type(ferry_view) :: cache = ferry_view()
    type(ferry_view) :: window_table = ferry_view()
    type(ferry_rotation) :: rotation = ferry_rotation()
    real(c_double) :: eps = 0
    real(c_double) :: scale = 0
    integer(c_int64_t) :: window = 0
    type(ferry_compressor) :: pooled = ferry_compressor()
    type(ferry_pooled_indexer) :: indexer = ferry_pooled_indexer()
    integer(c_int64_t) :: reserved(24) = 0
  end type

  type, bind(c), public :: ferry_hyper_connection
    type(ferry_view) :: projection = ferry_view()
    type(ferry_view) :: base = ferry_view()
    type(ferry_view) :: scale = ferry_view()
    real(c_double) :: norm_eps = 0
    real(c_double) :: eps = 0
    integer(c_int64_t) :: rounds = 0
  end type

  type, bind(c), public :: ferry_port
    type(c_ptr) :: name = c_null_ptr
    integer(c_int32_t) :: type = 0
    integer(c_int32_t) :: rank = 0
    integer(c_int64_t) :: extents(8) = 0
  end type

  type, bind(c), public :: ferry_network_info
    integer(c_int64_t) :: inputs = 0
    integer(c_int64_t) :: outputs = 0
    integer(c_int64_t) :: steps = 0
    integer(c_int64_t) :: scratch_bytes = 0
    integer(c_int64_t) :: live_bytes = 0
    integer(c_int64_t) :: reserved(3) = 0
  end type

  type, bind(c), public :: ferry_ranks
    integer(c_int32_t) :: rank = 0
    integer(c_int32_t) :: size = 0
    type(c_funptr) :: all_gather = c_null_funptr
    type(c_ptr) :: user = c_null_ptr
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c), public :: ferry_decoder_options
    integer(c_int32_t) :: type = 0
    integer(c_int32_t) :: latent_cache = 0
    integer(c_int32_t) :: key_cache = 0
    integer(c_int32_t) :: hadamard = 0
    integer(c_int64_t) :: sequences = 0
    integer(c_int64_t) :: cache_tokens = 0
    integer(c_int64_t) :: drafts = 0
    real(c_double) :: latent_norm_eps = 0
    integer(c_int64_t) :: more_context_count = 0
    type(c_ptr) :: more_contexts = c_null_ptr
    type(c_ptr) :: memory_limits = c_null_ptr
    type(c_ptr) :: group = c_null_ptr
    type(c_funptr) :: should_stop = c_null_funptr
    type(c_ptr) :: user = c_null_ptr
    integer(c_int64_t) :: reserved(6) = 0
  end type

  type, bind(c), public :: ferry_synthetic_model
    type(c_ptr) :: widths = c_null_ptr
    integer(c_int64_t) :: layers = 0
    integer(c_int64_t) :: dense_layers = 0
    integer(c_int64_t) :: vocabulary = 0
    integer(c_int64_t) :: seed = 0
    integer(c_int64_t) :: weights = 0
  end type

  type, bind(c), public :: ferry_model_info
    type(c_ptr) :: model_type = c_null_ptr
    integer(c_int64_t) :: layers = 0
    integer(c_int64_t) :: vocabulary = 0
    integer(c_int64_t) :: context_limit = 0
    integer(c_int64_t) :: end_id_count = 0
    type(c_ptr) :: end_ids = c_null_ptr
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c), public :: ferry_holding
    integer(c_int64_t) :: layers = 0
    integer(c_int64_t) :: experts = 0
    integer(c_int64_t) :: expert_bytes = 0
    integer(c_int64_t) :: bytes = 0
  end type

  type, bind(c), public :: ferry_generation
    integer(c_int64_t) :: max_new = 0
    type(ferry_sampling) :: sampling = ferry_sampling()
    integer(c_int32_t) :: ignore_end_ids = 0
    integer(c_int32_t) :: form = 0
    type(c_funptr) :: on_token = c_null_funptr
    type(c_ptr) :: user = c_null_ptr
    integer(c_int64_t) :: start = 0
    integer(c_int64_t) :: reserved(3) = 0
  end type

  type, bind(c), public :: ferry_generation_report
    integer(c_int64_t) :: form = 0
    integer(c_int64_t) :: steps = 0
    integer(c_int64_t) :: drafts = 0
    integer(c_int64_t) :: accepted = 0
    type(c_ptr) :: fallback = c_null_ptr
  end type

  type, bind(c), public :: ferry_step_input
    integer(c_int64_t) :: sequence = 0
    integer(c_int32_t) :: token = 0
    integer(c_int32_t) :: stream = 0
    type(ferry_sampling) :: sampling = ferry_sampling()
    integer(c_int64_t) :: end_id_count = 0
    integer(c_int64_t) :: mask_words = 0
    type(c_ptr) :: end_ids = c_null_ptr
    type(c_ptr) :: mask = c_null_ptr
    integer(c_int64_t) :: reserved(4) = 0
  end type

  type, bind(c), public :: ferry_step_options
    integer(c_int64_t) :: max_new = 0
    integer(c_int64_t) :: likeliest = 0
    integer(c_int64_t) :: form = 0
    integer(c_int64_t) :: reserved(5) = 0
  end type

  type, bind(c), public :: ferry_likely
    integer(c_int32_t) :: id = 0
    real(c_float) :: log_probability = 0
  end type

  type, bind(c), public :: ferry_gguf_metadata
    type(c_ptr) :: json = c_null_ptr
    integer(c_int64_t) :: bytes = 0
  end type

  public :: ferry_version, ferry_last_error, ferry_context_create, ferry_context_destroy, ferry_context_info, &
      ferry_runtime_number, ferry_free_memory, ferry_set_kernels, ferry_set_activations, ferry_last_kernel, &
      ferry_kernels_run, ferry_set_stream, ferry_unset_stream, ferry_set_queued, ferry_synchronize, ferry_allocate, &
      ferry_free, ferry_upload, ferry_download, ferry_mapped, ferry_begin_workspace_query, ferry_end_workspace_query, &
      ferry_workspace_size, ferry_reserve_workspace, ferry_use_workspace, ferry_gemm, ferry_dense, ferry_sgemm, &
      ferry_dgemm, ferry_gemm_strided_batched, ferry_convert, ferry_quantize, ferry_dequantize, ferry_linear, &
      ferry_batched_linear, ferry_grouped_linear, ferry_rms_norm, ferry_add_rms_norm, ferry_layer_norm, &
      ferry_group_norm, ferry_instance_norm, ferry_batch_norm, ferry_reduce, ferry_reduce_over, ferry_softmax, &
      ferry_bias_activate, ferry_swiglu, ferry_embed, ferry_unary, ferry_binary, ferry_where, ferry_copy, &
      ferry_gather, ferry_scatter_add, ferry_convolve, ferry_convolve_transposed, ferry_pool, ferry_resize, &
      ferry_rope_frequencies, ferry_rope, ferry_route, ferry_experts, ferry_weighted_sum, ferry_write_cache, &
      ferry_find_slots, ferry_multi_head_attention, ferry_mla_dense, ferry_mla_sparse, ferry_merge_attention, &
      ferry_index_scores, ferry_top_k, ferry_sample, ferry_sum_rms_norm, ferry_add_rms_norm_twice, ferry_moe, &
      ferry_mlp, ferry_eh_proj, ferry_head_sample, ferry_attend, ferry_attend_pooled, ferry_join_streams, &
      ferry_add_to_streams, ferry_network_open, ferry_network_close, ferry_network_describe, ferry_network_input, &
      ferry_network_output, ferry_network_shapes, ferry_network_run, ferry_group_of_ranks, ferry_group_destroy, &
      ferry_group_agree, ferry_read_model_info, ferry_read_gguf_metadata, ferry_decoder_open, &
      ferry_decoder_open_synthetic, ferry_decoder_close, ferry_decoder_info, ferry_decoder_holding, &
      ferry_decoder_length, ferry_decoder_truncate, ferry_decoder_fork, ferry_decoder_stop, ferry_decoder_report, &
      ferry_decoder_forward, ferry_generate, ferry_step, ferry_group_create, ferry_group_local_rank
  public :: ferry_array, ferry_array_at, ferry_text

  ! 16-bit integers stand for bf16 and 8-bit ones for e4m3; for another type, change the view's. A scalar is an array of
  ! one element.
  interface ferry_array
    module procedure array_f64, array_f32, array_bf16, array_i32, array_i64, array_boolean, array_bytes
  end interface

  ! Contexts, networks, decoders and groups are type(c_ptr). Groups need ferry::mpi; with mpi_f08, pass comm%mpi_val.
  interface
    type(c_ptr) function c_version() bind(c, name="ferry_version")
      import
    end function

    type(c_ptr) function c_last_error() bind(c, name="ferry_last_error")
      import
    end function

    integer(c_int32_t) function c_context_create(device, options, ctx) bind(c, name="ferry_context_create")
      import
      character(kind=c_char), intent(in) :: device(*)
      type(ferry_context_options), intent(in), optional :: options
      type(c_ptr), intent(out) :: ctx
    end function

    subroutine ferry_context_destroy(ctx) bind(c, name="ferry_context_destroy")
      import
      type(c_ptr), value :: ctx
    end subroutine

    integer(c_int32_t) function ferry_context_info(ctx, info) bind(c, name="ferry_context_info")
      import
      type(c_ptr), value :: ctx
      type(ferry_device_info), intent(out) :: info
    end function

    integer(c_int32_t) function ferry_runtime_number(ctx, number) bind(c, name="ferry_runtime_number")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), intent(out) :: number
    end function

    integer(c_int32_t) function ferry_free_memory(ctx, bytes) bind(c, name="ferry_free_memory")
      import
      type(c_ptr), value :: ctx
      integer(c_int64_t), intent(out) :: bytes
    end function

    integer(c_int32_t) function ferry_set_kernels(ctx, kernels) bind(c, name="ferry_set_kernels")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: kernels
    end function

    integer(c_int32_t) function ferry_set_activations(ctx, activations) bind(c, name="ferry_set_activations")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: activations
    end function

    integer(c_int32_t) function ferry_last_kernel(ctx, use) bind(c, name="ferry_last_kernel")
      import
      type(c_ptr), value :: ctx
      type(ferry_kernel_use), intent(out) :: use
    end function

    integer(c_int32_t) function ferry_kernels_run(ctx, room, uses, count) bind(c, name="ferry_kernels_run")
      import
      type(c_ptr), value :: ctx
      integer(c_int64_t), value :: room
      type(ferry_kernel_use), intent(inout) :: uses(*)
      integer(c_int64_t), intent(out) :: count
    end function

    integer(c_int32_t) function ferry_set_stream(ctx, stream) bind(c, name="ferry_set_stream")
      import
      type(c_ptr), value :: ctx
      type(c_ptr), value :: stream
    end function

    integer(c_int32_t) function ferry_unset_stream(ctx) bind(c, name="ferry_unset_stream")
      import
      type(c_ptr), value :: ctx
    end function

    integer(c_int32_t) function ferry_set_queued(ctx, queued) bind(c, name="ferry_set_queued")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: queued
    end function

    integer(c_int32_t) function ferry_synchronize(ctx) bind(c, name="ferry_synchronize")
      import
      type(c_ptr), value :: ctx
    end function

    integer(c_int32_t) function ferry_allocate(ctx, bytes, address) bind(c, name="ferry_allocate")
      import
      type(c_ptr), value :: ctx
      integer(c_int64_t), value :: bytes
      type(c_ptr), intent(out) :: address
    end function

    integer(c_int32_t) function ferry_free(ctx, address) bind(c, name="ferry_free")
      import
      type(c_ptr), value :: ctx
      type(c_ptr), value :: address
    end function

    integer(c_int32_t) function ferry_upload(ctx, host, device) bind(c, name="ferry_upload")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: host
      type(ferry_view), intent(in) :: device
    end function

    integer(c_int32_t) function ferry_download(ctx, device, host) bind(c, name="ferry_download")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: device
      type(ferry_view), intent(in) :: host
    end function

    integer(c_int32_t) function ferry_mapped(ctx, host, device) bind(c, name="ferry_mapped")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: host
      type(ferry_view), intent(out) :: device
    end function

    integer(c_int32_t) function ferry_begin_workspace_query(ctx) bind(c, name="ferry_begin_workspace_query")
      import
      type(c_ptr), value :: ctx
    end function

    integer(c_int32_t) function ferry_end_workspace_query(ctx, bytes) bind(c, name="ferry_end_workspace_query")
      import
      type(c_ptr), value :: ctx
      integer(c_int64_t), intent(out) :: bytes
    end function

    integer(c_int32_t) function ferry_workspace_size(ctx, bytes) bind(c, name="ferry_workspace_size")
      import
      type(c_ptr), value :: ctx
      integer(c_int64_t), intent(out) :: bytes
    end function

    integer(c_int32_t) function ferry_reserve_workspace(ctx, bytes) bind(c, name="ferry_reserve_workspace")
      import
      type(c_ptr), value :: ctx
      integer(c_int64_t), value :: bytes
    end function

    integer(c_int32_t) function ferry_use_workspace(ctx, address, bytes) bind(c, name="ferry_use_workspace")
      import
      type(c_ptr), value :: ctx
      type(c_ptr), value :: address
      integer(c_int64_t), value :: bytes
    end function

    integer(c_int32_t) function c_gemm(ctx, alpha, a, b, beta, c) bind(c, name="ferry_gemm")
      import
      type(c_ptr), value :: ctx
      real(c_double), value :: alpha
      type(ferry_view), intent(in) :: a
      type(ferry_view), intent(in) :: b
      real(c_double), value :: beta
      type(ferry_view), intent(in) :: c
    end function

    integer(c_int32_t) function ferry_dense(ctx, x, weights, bias, activation, addend, out) bind(c, &
        name="ferry_dense")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: weights
      type(ferry_view), intent(in), optional :: bias
      integer(c_int32_t), value :: activation
      type(ferry_view), intent(in), optional :: addend
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_sgemm(ctx, layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, &
        beta, c, ldc) bind(c, name="ferry_sgemm")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: layout
      integer(c_int32_t), value :: transpose_a
      integer(c_int32_t), value :: transpose_b
      integer(c_int64_t), value :: m
      integer(c_int64_t), value :: n
      integer(c_int64_t), value :: k
      real(c_float), value :: alpha
      real(c_float), intent(in) :: a(*)
      integer(c_int64_t), value :: lda
      real(c_float), intent(in) :: b(*)
      integer(c_int64_t), value :: ldb
      real(c_float), value :: beta
      real(c_float), intent(inout) :: c(*)
      integer(c_int64_t), value :: ldc
    end function

    integer(c_int32_t) function ferry_dgemm(ctx, layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, &
        beta, c, ldc) bind(c, name="ferry_dgemm")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: layout
      integer(c_int32_t), value :: transpose_a
      integer(c_int32_t), value :: transpose_b
      integer(c_int64_t), value :: m
      integer(c_int64_t), value :: n
      integer(c_int64_t), value :: k
      real(c_double), value :: alpha
      real(c_double), intent(in) :: a(*)
      integer(c_int64_t), value :: lda
      real(c_double), intent(in) :: b(*)
      integer(c_int64_t), value :: ldb
      real(c_double), value :: beta
      real(c_double), intent(inout) :: c(*)
      integer(c_int64_t), value :: ldc
    end function

    integer(c_int32_t) function ferry_gemm_strided_batched(ctx, type, layout, transpose_a, transpose_b, m, n, k, &
        alpha, a, lda, stride_a, b, ldb, stride_b, beta, c, ldc, stride_c, batch) bind(c, &
        name="ferry_gemm_strided_batched")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: type
      integer(c_int32_t), value :: layout
      integer(c_int32_t), value :: transpose_a
      integer(c_int32_t), value :: transpose_b
      integer(c_int64_t), value :: m
      integer(c_int64_t), value :: n
      integer(c_int64_t), value :: k
      real(c_double), value :: alpha
      type(*), intent(in) :: a(*)
      integer(c_int64_t), value :: lda
      integer(c_int64_t), value :: stride_a
      type(*), intent(in) :: b(*)
      integer(c_int64_t), value :: ldb
      integer(c_int64_t), value :: stride_b
      real(c_double), value :: beta
      type(*), intent(inout) :: c(*)
      integer(c_int64_t), value :: ldc
      integer(c_int64_t), value :: stride_c
      integer(c_int64_t), value :: batch
    end function

    integer(c_int32_t) function ferry_convert(ctx, x, out) bind(c, name="ferry_convert")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_quantize(ctx, x, out, rule, importance) bind(c, name="ferry_quantize")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_weights), intent(in) :: out
      integer(c_int32_t), value :: rule
      type(ferry_view), intent(in), optional :: importance
    end function

    integer(c_int32_t) function ferry_dequantize(ctx, matrix, out) bind(c, name="ferry_dequantize")
      import
      type(c_ptr), value :: ctx
      type(ferry_weights), intent(in) :: matrix
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_linear(ctx, x, weights, out) bind(c, name="ferry_linear")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_weights), intent(in) :: weights
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_batched_linear(ctx, x, weights, out) bind(c, name="ferry_batched_linear")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_weights), intent(in) :: weights
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_grouped_linear(ctx, x, groups, weights, out) bind(c, &
        name="ferry_grouped_linear")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: groups
      type(ferry_weights), intent(in) :: weights
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_rms_norm(ctx, x, gain, eps, out) bind(c, name="ferry_rms_norm")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: gain
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_add_rms_norm(ctx, x, residual, gain, eps, out) bind(c, &
        name="ferry_add_rms_norm")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: residual
      type(ferry_view), intent(in) :: gain
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_layer_norm(ctx, x, gain, bias, eps, out) bind(c, name="ferry_layer_norm")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: gain
      type(ferry_view), intent(in) :: bias
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_group_norm(ctx, x, groups, gain, bias, eps, out) bind(c, &
        name="ferry_group_norm")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      integer(c_int64_t), value :: groups
      type(ferry_view), intent(in), optional :: gain
      type(ferry_view), intent(in), optional :: bias
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_instance_norm(ctx, x, gain, bias, eps, out) bind(c, name="ferry_instance_norm")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in), optional :: gain
      type(ferry_view), intent(in), optional :: bias
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_batch_norm(ctx, x, mean, variance, gain, bias, eps, out) bind(c, &
        name="ferry_batch_norm")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: mean
      type(ferry_view), intent(in) :: variance
      type(ferry_view), intent(in), optional :: gain
      type(ferry_view), intent(in), optional :: bias
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_reduce(ctx, reduction, x, out) bind(c, name="ferry_reduce")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: reduction
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_reduce_over(ctx, reduction, x, out) bind(c, name="ferry_reduce_over")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: reduction
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_softmax(ctx, x, out) bind(c, name="ferry_softmax")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_bias_activate(ctx, x, bias, activation, out) bind(c, name="ferry_bias_activate")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in), optional :: bias
      integer(c_int32_t), value :: activation
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_swiglu(ctx, gate, up, out) bind(c, name="ferry_swiglu")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: gate
      type(ferry_view), intent(in) :: up
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_embed(ctx, table, ids, out) bind(c, name="ferry_embed")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: table
      type(ferry_view), intent(in) :: ids
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_unary(ctx, operation, x, out) bind(c, name="ferry_unary")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: operation
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_binary(ctx, operation, a, b, out) bind(c, name="ferry_binary")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: operation
      type(ferry_view), intent(in) :: a
      type(ferry_view), intent(in) :: b
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_where(ctx, condition, a, b, out) bind(c, name="ferry_where")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: condition
      type(ferry_view), intent(in) :: a
      type(ferry_view), intent(in) :: b
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_copy(ctx, x, out) bind(c, name="ferry_copy")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_gather(ctx, x, axis, indices, out) bind(c, name="ferry_gather")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      integer(c_int64_t), value :: axis
      type(ferry_view), intent(in) :: indices
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_scatter_add(ctx, x, axis, indices, out) bind(c, name="ferry_scatter_add")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      integer(c_int64_t), value :: axis
      type(ferry_view), intent(in) :: indices
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_convolve(ctx, x, filters, bias, window, activation, out) bind(c, &
        name="ferry_convolve")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: filters
      type(ferry_view), intent(in), optional :: bias
      type(ferry_window), intent(in), optional :: window
      integer(c_int32_t), value :: activation
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_convolve_transposed(ctx, x, filters, bias, window, activation, out) bind(c, &
        name="ferry_convolve_transposed")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: filters
      type(ferry_view), intent(in), optional :: bias
      type(ferry_window), intent(in), optional :: window
      integer(c_int32_t), value :: activation
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_pool(ctx, pooling, x, window, out) bind(c, name="ferry_pool")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: pooling
      type(ferry_view), intent(in) :: x
      type(ferry_window), intent(in) :: window
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_resize(ctx, interpolation, x, out) bind(c, name="ferry_resize")
      import
      type(c_ptr), value :: ctx
      integer(c_int32_t), value :: interpolation
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_rope_frequencies(width, theta, yarn, frequencies) bind(c, &
        name="ferry_rope_frequencies")
      import
      integer(c_int64_t), value :: width
      real(c_double), value :: theta
      type(ferry_yarn), intent(in), optional :: yarn
      real(c_float), intent(inout) :: frequencies(*)
    end function

    integer(c_int32_t) function ferry_rope(ctx, x, positions, rotation, out) bind(c, name="ferry_rope")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: positions
      type(ferry_rotation), intent(in) :: rotation
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_route(ctx, logits, routing, ids, weights) bind(c, name="ferry_route")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: logits
      type(ferry_routing), intent(in), optional :: routing
      type(ferry_view), intent(in) :: ids
      type(ferry_view), intent(in) :: weights
    end function

    integer(c_int32_t) function ferry_experts(ctx, x, ids, stack, out) bind(c, name="ferry_experts")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: ids
      type(ferry_mlp_weights), intent(in) :: stack
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_weighted_sum(ctx, y, weights, addend, out) bind(c, name="ferry_weighted_sum")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: y
      type(ferry_view), intent(in) :: weights
      type(ferry_view), intent(in), optional :: addend
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_write_cache(ctx, rows, slots, cache) bind(c, name="ferry_write_cache")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: rows
      type(ferry_view), intent(in) :: slots
      type(ferry_view), intent(in) :: cache
    end function

    integer(c_int32_t) function ferry_find_slots(ctx, positions, batch, cache, slots) bind(c, name="ferry_find_slots")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: positions
      type(ferry_batch), intent(in) :: batch
      type(ferry_view), intent(in) :: cache
      type(ferry_view), intent(in) :: slots
    end function

    integer(c_int32_t) function ferry_multi_head_attention(ctx, q, k, v, scale, mask, out) bind(c, &
        name="ferry_multi_head_attention")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: q
      type(ferry_view), intent(in) :: k
      type(ferry_view), intent(in) :: v
      real(c_double), value :: scale
      integer(c_int32_t), value :: mask
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_mla_dense(ctx, q, cache, batch, scale, out, lse) bind(c, name="ferry_mla_dense")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: q
      type(ferry_view), intent(in) :: cache
      type(ferry_batch), intent(in) :: batch
      real(c_double), value :: scale
      type(ferry_view), intent(in) :: out
      type(ferry_view), intent(in), optional :: lse
    end function

    integer(c_int32_t) function ferry_mla_sparse(ctx, q, cache, slots, scale, out, lse) bind(c, &
        name="ferry_mla_sparse")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: q
      type(ferry_view), intent(in) :: cache
      type(ferry_view), intent(in) :: slots
      real(c_double), value :: scale
      type(ferry_view), intent(in) :: out
      type(ferry_view), intent(in), optional :: lse
    end function

    integer(c_int32_t) function ferry_merge_attention(ctx, parts, part_lse, out, lse) bind(c, &
        name="ferry_merge_attention")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: parts
      type(ferry_view), intent(in) :: part_lse
      type(ferry_view), intent(in) :: out
      type(ferry_view), intent(in), optional :: lse
    end function

    integer(c_int32_t) function ferry_index_scores(ctx, q, weights, cache, batch, scale, scores) bind(c, &
        name="ferry_index_scores")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: q
      type(ferry_view), intent(in) :: weights
      type(ferry_view), intent(in) :: cache
      type(ferry_batch), intent(in) :: batch
      real(c_double), value :: scale
      type(ferry_view), intent(in) :: scores
    end function

    integer(c_int32_t) function ferry_top_k(ctx, scores, lengths, positions) bind(c, name="ferry_top_k")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: scores
      type(ferry_view), intent(in), optional :: lengths
      type(ferry_view), intent(in) :: positions
    end function

    integer(c_int32_t) function ferry_sample(ctx, logits, sampling, counters, ids) bind(c, name="ferry_sample")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: logits
      type(ferry_sampling), intent(in), optional :: sampling
      type(ferry_view), intent(in), optional :: counters
      type(ferry_view), intent(in) :: ids
    end function

    integer(c_int32_t) function ferry_sum_rms_norm(ctx, y, weights, addend, residual, gain, eps, out) bind(c, &
        name="ferry_sum_rms_norm")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: y
      type(ferry_view), intent(in) :: weights
      type(ferry_view), intent(in), optional :: addend
      type(ferry_view), intent(in) :: residual
      type(ferry_view), intent(in) :: gain
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_add_rms_norm_twice(ctx, x, residual, gain, second_gain, eps, out, &
        second_out) bind(c, name="ferry_add_rms_norm_twice")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_view), intent(in) :: residual
      type(ferry_view), intent(in) :: gain
      type(ferry_view), intent(in) :: second_gain
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: out
      type(ferry_view), intent(in) :: second_out
    end function

    integer(c_int32_t) function ferry_moe(ctx, x, router, routing, stack, ids, weights, out) bind(c, name="ferry_moe")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_weights), intent(in) :: router
      type(ferry_routing), intent(in), optional :: routing
      type(ferry_mlp_weights), intent(in) :: stack
      type(ferry_view), intent(in) :: ids
      type(ferry_view), intent(in) :: weights
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_mlp(ctx, x, weights, out) bind(c, name="ferry_mlp")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_mlp_weights), intent(in) :: weights
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_eh_proj(ctx, joined, projection, gain, eps, residual, out) bind(c, &
        name="ferry_eh_proj")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: joined
      type(ferry_weights), intent(in) :: projection
      type(ferry_view), intent(in) :: gain
      real(c_double), value :: eps
      type(ferry_view), intent(in) :: residual
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_head_sample(ctx, x, head, sampling, counters, logits, ids, next) bind(c, &
        name="ferry_head_sample")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: x
      type(ferry_weights), intent(in) :: head
      type(ferry_sampling), intent(in), optional :: sampling
      type(ferry_view), intent(in), optional :: counters
      type(ferry_view), intent(in) :: logits
      type(ferry_view), intent(in) :: ids
      type(ferry_embedding), intent(in), optional :: next
    end function

    integer(c_int32_t) function ferry_attend(ctx, attention, indexer, batch, selection, out, lse) bind(c, &
        name="ferry_attend")
      import
      type(c_ptr), value :: ctx
      type(ferry_attention), intent(in) :: attention
      type(ferry_indexer), intent(in), optional :: indexer
      type(ferry_batch), intent(in) :: batch
      type(ferry_view), intent(in), optional :: selection
      type(ferry_view), intent(in) :: out
      type(ferry_view), intent(in), optional :: lse
    end function

    integer(c_int32_t) function ferry_attend_pooled(ctx, attention, batch, out) bind(c, name="ferry_attend_pooled")
      import
      type(c_ptr), value :: ctx
      type(ferry_pooled_heads), intent(in) :: attention
      type(ferry_batch), intent(in) :: batch
      type(ferry_view), intent(in), optional :: out
    end function

    integer(c_int32_t) function ferry_join_streams(ctx, streams, connection, mix, out) bind(c, &
        name="ferry_join_streams")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: streams
      type(ferry_hyper_connection), intent(in) :: connection
      type(ferry_view), intent(in), optional :: mix
      type(ferry_view), intent(in) :: out
    end function

    integer(c_int32_t) function ferry_add_to_streams(ctx, y, mix, streams) bind(c, name="ferry_add_to_streams")
      import
      type(c_ptr), value :: ctx
      type(ferry_view), intent(in) :: y
      type(ferry_view), intent(in) :: mix
      type(ferry_view), intent(in) :: streams
    end function

    integer(c_int32_t) function c_network_open(ctx, file, network) bind(c, name="ferry_network_open")
      import
      type(c_ptr), value :: ctx
      character(kind=c_char), intent(in) :: file(*)
      type(c_ptr), intent(out) :: network
    end function

    subroutine ferry_network_close(network) bind(c, name="ferry_network_close")
      import
      type(c_ptr), value :: network
    end subroutine

    integer(c_int32_t) function ferry_network_describe(network, info) bind(c, name="ferry_network_describe")
      import
      type(c_ptr), value :: network
      type(ferry_network_info), intent(out) :: info
    end function

    integer(c_int32_t) function ferry_network_input(network, number, port) bind(c, name="ferry_network_input")
      import
      type(c_ptr), value :: network
      integer(c_int64_t), value :: number
      type(ferry_port), intent(out) :: port
    end function

    integer(c_int32_t) function ferry_network_output(network, number, port) bind(c, name="ferry_network_output")
      import
      type(c_ptr), value :: network
      integer(c_int64_t), value :: number
      type(ferry_port), intent(out) :: port
    end function

    integer(c_int32_t) function c_network_shapes(network, order, input_count, inputs, output_count, outputs) bind(c, &
        name="ferry_network_shapes_fortran")
      import
      type(c_ptr), value :: network
      integer(c_int32_t), value :: order
      integer(c_int64_t), value :: input_count
      type(ferry_view), intent(in) :: inputs(*)
      integer(c_int64_t), value :: output_count
      type(ferry_port), intent(inout) :: outputs(*)
    end function

    integer(c_int32_t) function c_network_run(network, order, input_count, inputs, output_count, outputs) bind(c, &
        name="ferry_network_run_fortran")
      import
      type(c_ptr), value :: network
      integer(c_int32_t), value :: order
      integer(c_int64_t), value :: input_count
      type(ferry_view), intent(in) :: inputs(*)
      integer(c_int64_t), value :: output_count
      type(ferry_view), intent(in) :: outputs(*)
    end function

    integer(c_int32_t) function ferry_group_of_ranks(ranks, group) bind(c, name="ferry_group_of_ranks")
      import
      type(ferry_ranks), intent(in) :: ranks
      type(c_ptr), intent(out) :: group
    end function

    subroutine ferry_group_destroy(group) bind(c, name="ferry_group_destroy")
      import
      type(c_ptr), value :: group
    end subroutine

    integer(c_int32_t) function ferry_group_agree(group, status) bind(c, name="ferry_group_agree")
      import
      type(c_ptr), value :: group
      integer(c_int32_t), value :: status
    end function

    integer(c_int32_t) function c_read_model_info(folder, info) bind(c, name="ferry_read_model_info")
      import
      character(kind=c_char), intent(in) :: folder(*)
      type(ferry_model_info), intent(out) :: info
    end function

    integer(c_int32_t) function ferry_read_gguf_metadata(model, metadata) bind(c, name="ferry_read_gguf_metadata")
      import
      character(kind=c_char), intent(in) :: model(*)
      type(ferry_gguf_metadata), intent(out) :: metadata
    end function

    integer(c_int32_t) function c_decoder_open(ctx, folder, options, decoder) bind(c, name="ferry_decoder_open")
      import
      type(c_ptr), value :: ctx
      character(kind=c_char), intent(in) :: folder(*)
      type(ferry_decoder_options), intent(in), optional :: options
      type(c_ptr), intent(out) :: decoder
    end function

    integer(c_int32_t) function ferry_decoder_open_synthetic(ctx, model, options, decoder) bind(c, &
        name="ferry_decoder_open_synthetic")
      import
      type(c_ptr), value :: ctx
      type(ferry_synthetic_model), intent(in) :: model
      type(ferry_decoder_options), intent(in), optional :: options
      type(c_ptr), intent(out) :: decoder
    end function

    subroutine ferry_decoder_close(decoder) bind(c, name="ferry_decoder_close")
      import
      type(c_ptr), value :: decoder
    end subroutine

    integer(c_int32_t) function ferry_decoder_info(decoder, info) bind(c, name="ferry_decoder_info")
      import
      type(c_ptr), value :: decoder
      type(ferry_model_info), intent(out) :: info
    end function

    integer(c_int32_t) function ferry_decoder_holding(decoder, device, holding) bind(c, name="ferry_decoder_holding")
      import
      type(c_ptr), value :: decoder
      integer(c_int64_t), value :: device
      type(ferry_holding), intent(out) :: holding
    end function

    integer(c_int32_t) function ferry_decoder_length(decoder, sequence, length) bind(c, name="ferry_decoder_length")
      import
      type(c_ptr), value :: decoder
      integer(c_int64_t), value :: sequence
      integer(c_int64_t), intent(out) :: length
    end function

    integer(c_int32_t) function ferry_decoder_truncate(decoder, sequence, length) bind(c, &
        name="ferry_decoder_truncate")
      import
      type(c_ptr), value :: decoder
      integer(c_int64_t), value :: sequence
      integer(c_int64_t), value :: length
    end function

    integer(c_int32_t) function ferry_decoder_fork(decoder, from, to) bind(c, name="ferry_decoder_fork")
      import
      type(c_ptr), value :: decoder
      integer(c_int64_t), value :: from
      integer(c_int64_t), value :: to
    end function

    integer(c_int32_t) function ferry_decoder_stop(decoder) bind(c, name="ferry_decoder_stop")
      import
      type(c_ptr), value :: decoder
    end function

    integer(c_int32_t) function ferry_decoder_report(decoder, report) bind(c, name="ferry_decoder_report")
      import
      type(c_ptr), value :: decoder
      type(ferry_generation_report), intent(out) :: report
    end function

    integer(c_int32_t) function ferry_decoder_forward(decoder, count, sequences, lengths, tokens, logits) bind(c, &
        name="ferry_decoder_forward")
      import
      type(c_ptr), value :: decoder
      integer(c_int64_t), value :: count
      integer(c_int64_t), intent(in) :: sequences(*)
      integer(c_int64_t), intent(in) :: lengths(*)
      integer(c_int32_t), intent(in) :: tokens(*)
      type(ferry_view), intent(in), optional :: logits
    end function

    integer(c_int32_t) function ferry_generate(decoder, count, lengths, tokens, generation, new_lengths, &
        new_ids) bind(c, name="ferry_generate")
      import
      type(c_ptr), value :: decoder
      integer(c_int64_t), value :: count
      integer(c_int64_t), intent(in) :: lengths(*)
      integer(c_int32_t), intent(in) :: tokens(*)
      type(ferry_generation), intent(in) :: generation
      integer(c_int64_t), intent(inout) :: new_lengths(*)
      integer(c_int32_t), intent(inout) :: new_ids(*)
    end function

    integer(c_int32_t) function ferry_step(decoder, count, inputs, options, new_lengths, new_ids, finishes, &
        log_probabilities, likeliest) bind(c, name="ferry_step")
      import
      type(c_ptr), value :: decoder
      integer(c_int64_t), value :: count
      type(ferry_step_input), intent(in) :: inputs(*)
      type(ferry_step_options), intent(in), optional :: options
      integer(c_int64_t), intent(inout) :: new_lengths(*)
      integer(c_int32_t), intent(inout) :: new_ids(*)
      integer(c_int32_t), intent(inout) :: finishes(*)
      real(c_float), intent(inout), optional :: log_probabilities(*)
      type(ferry_likely), intent(inout), optional :: likeliest(*)
    end function

    integer(c_int32_t) function ferry_group_create(communicator, transport, group) bind(c, &
        name="ferry_group_create_fortran")
      import
      integer(c_int32_t), value :: communicator
      integer(c_int32_t), value :: transport
      type(c_ptr), intent(out) :: group
    end function

    integer(c_int32_t) function ferry_group_local_rank(group, local_rank) bind(c, name="ferry_group_local_rank")
      import
      type(c_ptr), value :: group
      integer(c_int32_t), intent(out) :: local_rank
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  ! A text of one of the structs.
  function ferry_text(address) result(text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    text = ""
    if (.not. c_associated(address)) return
    call c_f_pointer(address, letters, [strlen(address)])
    text = repeat(" ", size(letters))
    text = transfer(letters, text)
  end function

  function ferry_version() result(text)
    character(:), allocatable :: text
    text = ferry_text(c_version())
  end function

  function ferry_last_error() result(text)
    character(:), allocatable :: text
    text = ferry_text(c_last_error())
  end function

  integer(c_int32_t) function ferry_context_create(device, options, ctx)
    character(*), intent(in) :: device
    type(ferry_context_options), intent(in), optional :: options
    type(c_ptr), intent(out) :: ctx
    ferry_context_create = c_context_create(trim(device) // c_null_char, options, ctx)
  end function

  integer(c_int32_t) function ferry_read_model_info(folder, info)
    character(*), intent(in) :: folder
    type(ferry_model_info), intent(out) :: info
    ferry_read_model_info = c_read_model_info(trim(folder) // c_null_char, info)
  end function

  integer(c_int32_t) function ferry_decoder_open(ctx, folder, options, decoder)
    type(c_ptr), intent(in) :: ctx
    character(*), intent(in) :: folder
    type(ferry_decoder_options), intent(in), optional :: options
    type(c_ptr), intent(out) :: decoder
    ferry_decoder_open = c_decoder_open(ctx, trim(folder) // c_null_char, options, decoder)
  end function

  integer(c_int32_t) function ferry_network_open(ctx, file, network)
    type(c_ptr), intent(in) :: ctx
    character(*), intent(in) :: file
    type(c_ptr), intent(out) :: network
    ferry_network_open = c_network_open(ctx, trim(file) // c_null_char, network)
  end function

  integer(c_int32_t) function ferry_network_shapes(network, order, inputs, outputs) result(status)
    type(c_ptr), intent(in) :: network
    integer(c_int32_t), intent(in) :: order
    type(ferry_view), intent(in) :: inputs(:)
    type(ferry_port), intent(inout) :: outputs(:)
    status = c_network_shapes(network, order, size(inputs, 1, c_int64_t), inputs, size(outputs, 1, c_int64_t), outputs)
  end function

  integer(c_int32_t) function ferry_network_run(network, order, inputs, outputs) result(status)
    type(c_ptr), intent(in) :: network
    integer(c_int32_t), intent(in) :: order
    type(ferry_view), intent(in) :: inputs(:), outputs(:)
    status = c_network_run(network, order, size(inputs, 1, c_int64_t), inputs, size(outputs, 1, c_int64_t), outputs)
  end function

  ! c = alpha * matmul(a, b) + beta * c, in Fortran's own order: a(m, k), b(k, n) and c(m, n), and then any batch.
  integer(c_int32_t) function ferry_gemm(ctx, alpha, a, b, beta, c)
    type(c_ptr), intent(in) :: ctx
    real(c_double), intent(in) :: alpha, beta
    type(ferry_view), intent(in) :: a, b, c
    ferry_gemm = c_gemm(ctx, alpha, turned(a), turned(b), beta, turned(c))
  end function

  ! With its two fastest dimensions exchanged.
  type(ferry_view) function turned(view)
    type(ferry_view), intent(in) :: view
    integer :: d, r
    turned = view
    r = view%rank
    if (r < 2 .or. r > 8) return
    if (view%strided == 0) turned%strides(:r) = [(product(view%extents(d + 1:r)), d = 1, r)]
    turned%strided = 1
    turned%extents(r - 1:r) = turned%extents(r:r - 1:-1)
    turned%strides(r - 1:r) = turned%strides(r:r - 1:-1)
  end function

  ! An array without gaps, with its extents in Fortran's order.
  type(ferry_view) function ferry_array_at(address, element_type, extents) result(view)
    type(c_ptr), intent(in) :: address
    integer(c_int32_t), intent(in) :: element_type
    integer(c_int64_t), intent(in) :: extents(:)
    view%data = address
    view%type = element_type
    view%rank = size(extents)
    if (view%rank <= 8) view%extents(:view%rank) = extents(view%rank:1:-1)
  end function

  ! Column 0 has the subscripts of the first element, and column d those of the next along dimension d, if there is one.
  function neighbours(extents) result(i)
    integer(c_int64_t), intent(in) :: extents(:)
    integer :: i(8, 0:8), d
    i = 1
    do d = 1, min(size(extents), 8)
      if (extents(d) > 1) i(d, d) = 2
    end do
  end function

  ! places(0) is the first element's address, and places(d) that of the next along dimension d.
  type(ferry_view) function section(element_type, bytes, extents, places) result(view)
    integer(c_int32_t), intent(in) :: element_type
    integer, intent(in) :: bytes
    integer(c_int64_t), intent(in) :: extents(:)
    type(c_ptr), intent(in) :: places(0:)
    integer(c_intptr_t) :: step
    integer :: d
    view = ferry_array_at(places(0), element_type, extents)
    if (view%rank == 0) view = ferry_array_at(places(0), element_type, [1_c_int64_t])
    if (size(extents) == 0 .or. size(extents) > 8 .or. any(extents == 0)) return
    view%strided = 1
    do d = 1, view%rank
      step = transfer(places(d), step) - transfer(places(0), step)
      ! A step of no whole number of elements is made one that Ferry refuses.
      view%strides(view%rank + 1 - d) = merge(step / bytes, -1_c_intptr_t, mod(step, int(bytes, c_intptr_t)) == 0)
    end do
  end function

  ! Without bind(c), gfortran passes a copy of a component such as cells%energy, and the view outlives it.
  type(ferry_view) function array_f64(a) result(view) bind(c, name="")
    real(c_double), target :: a(..)
    type(c_ptr) :: places(0:8)
    integer :: i(8, 0:8), d
    i = neighbours(shape(a, c_int64_t))
    places = c_null_ptr
    do d = 0, merge(rank(a), -1, size(a, kind=c_int64_t) > 0 .and. rank(a) <= 8)
      select rank (a)
      rank (0); places(d) = c_loc(a)
      rank (1); places(d) = c_loc(a(i(1, d)))
      rank (2); places(d) = c_loc(a(i(1, d), i(2, d)))
      rank (3); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d)))
      rank (4); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d)))
      rank (5); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d)))
      rank (6); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d)))
      rank (7); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d)))
      rank (8); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d), i(8, d)))
      end select
    end do
    view = section(FERRY_F64, 8, shape(a, c_int64_t), places)
  end function

  ! Without bind(c), gfortran passes a copy of a component such as cells%energy, and the view outlives it.
  type(ferry_view) function array_f32(a) result(view) bind(c, name="")
    real(c_float), target :: a(..)
    type(c_ptr) :: places(0:8)
    integer :: i(8, 0:8), d
    i = neighbours(shape(a, c_int64_t))
    places = c_null_ptr
    do d = 0, merge(rank(a), -1, size(a, kind=c_int64_t) > 0 .and. rank(a) <= 8)
      select rank (a)
      rank (0); places(d) = c_loc(a)
      rank (1); places(d) = c_loc(a(i(1, d)))
      rank (2); places(d) = c_loc(a(i(1, d), i(2, d)))
      rank (3); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d)))
      rank (4); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d)))
      rank (5); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d)))
      rank (6); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d)))
      rank (7); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d)))
      rank (8); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d), i(8, d)))
      end select
    end do
    view = section(FERRY_F32, 4, shape(a, c_int64_t), places)
  end function

  ! Without bind(c), gfortran passes a copy of a component such as cells%energy, and the view outlives it.
  type(ferry_view) function array_bf16(a) result(view) bind(c, name="")
    integer(c_int16_t), target :: a(..)
    type(c_ptr) :: places(0:8)
    integer :: i(8, 0:8), d
    i = neighbours(shape(a, c_int64_t))
    places = c_null_ptr
    do d = 0, merge(rank(a), -1, size(a, kind=c_int64_t) > 0 .and. rank(a) <= 8)
      select rank (a)
      rank (0); places(d) = c_loc(a)
      rank (1); places(d) = c_loc(a(i(1, d)))
      rank (2); places(d) = c_loc(a(i(1, d), i(2, d)))
      rank (3); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d)))
      rank (4); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d)))
      rank (5); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d)))
      rank (6); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d)))
      rank (7); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d)))
      rank (8); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d), i(8, d)))
      end select
    end do
    view = section(FERRY_BF16, 2, shape(a, c_int64_t), places)
  end function

  ! Without bind(c), gfortran passes a copy of a component such as cells%energy, and the view outlives it.
  type(ferry_view) function array_i32(a) result(view) bind(c, name="")
    integer(c_int32_t), target :: a(..)
    type(c_ptr) :: places(0:8)
    integer :: i(8, 0:8), d
    i = neighbours(shape(a, c_int64_t))
    places = c_null_ptr
    do d = 0, merge(rank(a), -1, size(a, kind=c_int64_t) > 0 .and. rank(a) <= 8)
      select rank (a)
      rank (0); places(d) = c_loc(a)
      rank (1); places(d) = c_loc(a(i(1, d)))
      rank (2); places(d) = c_loc(a(i(1, d), i(2, d)))
      rank (3); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d)))
      rank (4); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d)))
      rank (5); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d)))
      rank (6); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d)))
      rank (7); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d)))
      rank (8); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d), i(8, d)))
      end select
    end do
    view = section(FERRY_I32, 4, shape(a, c_int64_t), places)
  end function

  ! Without bind(c), gfortran passes a copy of a component such as cells%energy, and the view outlives it.
  type(ferry_view) function array_i64(a) result(view) bind(c, name="")
    integer(c_int64_t), target :: a(..)
    type(c_ptr) :: places(0:8)
    integer :: i(8, 0:8), d
    i = neighbours(shape(a, c_int64_t))
    places = c_null_ptr
    do d = 0, merge(rank(a), -1, size(a, kind=c_int64_t) > 0 .and. rank(a) <= 8)
      select rank (a)
      rank (0); places(d) = c_loc(a)
      rank (1); places(d) = c_loc(a(i(1, d)))
      rank (2); places(d) = c_loc(a(i(1, d), i(2, d)))
      rank (3); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d)))
      rank (4); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d)))
      rank (5); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d)))
      rank (6); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d)))
      rank (7); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d)))
      rank (8); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d), i(8, d)))
      end select
    end do
    view = section(FERRY_I64, 8, shape(a, c_int64_t), places)
  end function

  ! Without bind(c), gfortran passes a copy of a component such as cells%energy, and the view outlives it.
  type(ferry_view) function array_boolean(a) result(view) bind(c, name="")
    logical(c_bool), target :: a(..)
    type(c_ptr) :: places(0:8)
    integer :: i(8, 0:8), d
    i = neighbours(shape(a, c_int64_t))
    places = c_null_ptr
    do d = 0, merge(rank(a), -1, size(a, kind=c_int64_t) > 0 .and. rank(a) <= 8)
      select rank (a)
      rank (0); places(d) = c_loc(a)
      rank (1); places(d) = c_loc(a(i(1, d)))
      rank (2); places(d) = c_loc(a(i(1, d), i(2, d)))
      rank (3); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d)))
      rank (4); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d)))
      rank (5); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d)))
      rank (6); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d)))
      rank (7); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d)))
      rank (8); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d), i(8, d)))
      end select
    end do
    view = section(FERRY_BOOLEAN, 1, shape(a, c_int64_t), places)
  end function

  ! Without bind(c), gfortran passes a copy of a component such as cells%energy, and the view outlives it.
  type(ferry_view) function array_bytes(a) result(view) bind(c, name="")
    integer(c_int8_t), target :: a(..)
    type(c_ptr) :: places(0:8)
    integer :: i(8, 0:8), d
    i = neighbours(shape(a, c_int64_t))
    places = c_null_ptr
    do d = 0, merge(rank(a), -1, size(a, kind=c_int64_t) > 0 .and. rank(a) <= 8)
      select rank (a)
      rank (0); places(d) = c_loc(a)
      rank (1); places(d) = c_loc(a(i(1, d)))
      rank (2); places(d) = c_loc(a(i(1, d), i(2, d)))
      rank (3); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d)))
      rank (4); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d)))
      rank (5); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d)))
      rank (6); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d)))
      rank (7); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d)))
      rank (8); places(d) = c_loc(a(i(1, d), i(2, d), i(3, d), i(4, d), i(5, d), i(6, d), i(7, d), i(8, d)))
      end select
    end do
    view = section(FERRY_E4M3, 1, shape(a, c_int64_t), places)
  end function
end module
