! Usage: module-test MODEL IDS. Runs on the device that FERRY_TEST_DEVICE names; IDS are those that follow 1, 5, 7.
program module_test
  use, intrinsic :: iso_c_binding
  use ferry
  implicit none
  integer, parameter :: dp = c_double, i8 = c_int64_t
  type(c_ptr) :: ctx
  character(32) :: device
  integer :: absent

  call get_environment_variable("FERRY_TEST_DEVICE", device, status=absent)
  if (absent /= 0) device = "host"
  call require(ferry_context_create(device, ctx=ctx) == FERRY_OK, "a context")
  call require(verify(ferry_version(), "0123456789.") == 0 .and. len(ferry_version()) >= 5, "the version")
  if (device == "host") call test_sections()
  if (device == "host") call test_components()
  if (device == "host") call test_threads()
  if (device == "host") call test_network()
  call test_device_addresses()
  call test_failures()
  call test_decoder()
  call ferry_context_destroy(ctx)

contains

  subroutine require(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (condition) return
    print *, "failed: ", what, "; the last error: ", ferry_last_error()
    error stop 1
  end subroutine

  subroutine refused(status, expected, words)
    integer(c_int32_t), intent(in) :: status, expected
    character(*), intent(in) :: words
    call require(status == expected .and. index(ferry_last_error(), words) > 0, words)
  end subroutine

  subroutine test_network()
    real(dp), target :: first(6, 11), last(11, 6), by_first(6, 5), by_last(5, 6)
    type(ferry_port) :: ports(1)
    type(c_ptr) :: network
    character(4096) :: model
    integer :: i
    call get_command_argument(1, model)
    call require(ferry_network_open(ctx, trim(model) // "/../networks/mlp/dynamo.onnx", network) == FERRY_OK, "a network")
    first = reshape([(sin(1.0_dp * i), i = 1, size(first))], shape(first))
    last = transpose(first)
    call require(ferry_network_run(network, FERRY_BATCH_FIRST, [ferry_array(first)], [ferry_array(by_first)]) == FERRY_OK, &
                 "x(ncol, nfeat)")
    call require(ferry_network_run(network, FERRY_BATCH_LAST, [ferry_array(last)], [ferry_array(by_last)]) == FERRY_OK, &
                 "x(nfeat, ncol)")
    call require(all(by_first == transpose(by_last)) .and. any(by_first(1, :) /= by_first(2, :)), "one result in both orders")
    call require(ferry_network_shapes(network, FERRY_BATCH_LAST, [ferry_array(last)], ports) == FERRY_OK, "the shapes")
    call require(ferry_text(ports(1)%name) == "y" .and. all(ports(1)%extents(:2) == [5, 6]), "extents in Fortran's order")
    call refused(ferry_network_run(network, FERRY_BATCH_LAST, [ferry_array(first)], [ferry_array(by_last)]), FERRY_FAILED, &
                 "has shape [6, 11]; expected [11, *]")
    call refused(ferry_network_run(network, FERRY_BATCH_FIRST, [ferry_array(last)], [ferry_array(by_first)]), FERRY_FAILED, &
                 "has shape [11, 6]; expected [*, 11]")
    call ferry_network_close(network)
  end subroutine

  subroutine test_sections()
    real(dp), target :: a(9, 8, 2), b(7, 6), c(6, 5), before(6, 5)
    real(c_float), target :: scores(5, 1)
    integer(c_int32_t), target :: best(2, 1)
    integer :: i
    a = reshape([(sin(1.0_dp * i), i = 1, size(a))], shape(a))
    b = reshape([(cos(2.0_dp * i), i = 1, size(b))], shape(b))
    c = 1
    before = c
    call require(ferry_gemm(ctx, 2.0_dp, ferry_array(a(2:8:2, 3:7, 2)), ferry_array(b(2:6, 1:5:2)), 1.0_dp, &
                            ferry_array(c(2:5, 2:4))) == FERRY_OK, "gemm of sections")
    before(2:5, 2:4) = 1 + 2 * matmul(a(2:8:2, 3:7, 2), b(2:6, 1:5:2))
    call require(all(abs(c - before) < 1e-13_dp), "gemm's result, and nothing else written")

    call require(ferry_dgemm(ctx, FERRY_COLUMN_MAJOR, FERRY_TRANSPOSE, FERRY_NO_TRANSPOSE, 6_i8, 5_i8, 7_i8, 1.0_dp, &
                             b, 7_i8, a(1, 1, 2), 9_i8, 0.0_dp, c, 6_i8) == FERRY_OK, "dgemm")
    call require(all(abs(c - matmul(transpose(b), a(:7, :5, 2))) < 1e-13_dp), "dgemm's result")

    scores(:, 1) = [9, 1, 2, 8, 3]
    call require(ferry_top_k(ctx, ferry_array(scores), positions=ferry_array(best)) == FERRY_OK, "top_k")
    call require(all(best(:, 1) == [0, 3]), "positions that count from 0")
    call refused(ferry_softmax(ctx, ferry_array(b(7:1:-1, :)), ferry_array(b)), FERRY_FAILED, "must not be negative")
  end subroutine

  ! A compiler may pass a copy of each of these, which would be gone by the time that its view is used.
  subroutine test_components()
    type cell
      real(dp) :: density, energy
      real(c_float) :: narrow
      integer(c_int16_t) :: half
      integer(c_int8_t) :: byte
      integer(c_int32_t) :: id
      integer(i8) :: counter
    end type
    type(cell), target :: old(3, 4), new(3, 2)
    complex(dp), target :: z(3, 2)
    real(dp), target :: b(4, 2)
    real(dp), pointer :: either(:, :)
    integer :: i
    call lies_at(ferry_array(old%energy), c_loc(old(1, 1)%energy), "f64")
    call lies_at(ferry_array(old(2, 2:)%narrow), c_loc(old(2, 2)%narrow), "f32")
    call lies_at(ferry_array(old%half), c_loc(old(1, 1)%half), "bf16")
    call lies_at(ferry_array(old%byte), c_loc(old(1, 1)%byte), "bytes")
    call lies_at(ferry_array(old%id), c_loc(old(1, 1)%id), "i32")
    call lies_at(ferry_array(old(::2, :)%counter), c_loc(old(1, 1)%counter), "i64")
    call lies_at(ferry_array(z%re), c_loc(z(1, 1)), "a complex array's real part")
    either => b
    call lies_at(ferry_array(either), c_loc(b), "a pointer to an array")
    either => old%energy
    call lies_at(ferry_array(either), c_loc(old(1, 1)%energy), "a pointer to a component")

    old%energy = reshape([(i, i = 1, 12)], [3, 4])
    b = reshape([(i, i = 1, 8)], [4, 2])
    new%density = 7
    call require(ferry_gemm(ctx, 1.0_dp, ferry_array(either), ferry_array(b), 0.0_dp, ferry_array(new%energy)) == FERRY_OK, &
                 "gemm of components")
    call require(all(abs(new%energy - matmul(old%energy, b)) + abs(new%density - 7) < 1e-13_dp), "its result")
    call require(ferry_gemm(ctx, 1.0_dp, ferry_array(new%energy), ferry_array(b(:2, :)), 0.0_dp, ferry_array(new%density)) &
                 == FERRY_OK, "components that interleave")
    call refused(ferry_gemm(ctx, 1.0_dp, ferry_array(old(:2, :2)%energy), ferry_array(b(:2, :)), 0.0_dp, &
                            ferry_array(old(2:, 2:3)%energy)), FERRY_FAILED, "overlaps")
  end subroutine

  subroutine lies_at(view, address, what)
    type(ferry_view), intent(in) :: view
    type(c_ptr), intent(in) :: address
    character(*), intent(in) :: what
    call require(c_associated(view%data, address), "a view in place, of " // what)
  end subroutine

  ! Under OMP_PROC_BIND, this program's runtime has bound the thread before Ferry's starts.
  subroutine test_threads()
    !$ use omp_lib
    type(ferry_device_info) :: info
    call require(ferry_context_info(ctx, info) == FERRY_OK, "the device")
    !$ call require(info%compute_units == min(omp_get_max_threads(), omp_get_num_procs()), "all of the job's processors")
  end subroutine

  ! On a GPU it needs a compiler that offloads.
  subroutine test_device_addresses()
    !$ use omp_lib
    real(dp), target :: x(70, 3), total(3)
    logical :: offloads
    integer :: i
    offloads = .false.
    !$ offloads = omp_get_num_devices() > 0
    if (offloads .neqv. device /= "host") then
      print *, "skipped: use_device_addr, since this program's OpenMP is not on ", trim(device)
      return
    end if
    x = reshape([(i, i = 1, size(x))], shape(x))
    !$omp target data map(to: x) map(from: total)
    !$omp target data use_device_addr(x, total)
    call require(ferry_reduce(ctx, FERRY_SUM, ferry_array(x(2:, :)), ferry_array(total)) == FERRY_OK, "reduce")
    !$omp end target data
    !$omp end target data
    call require(all(abs(total - sum(x(2:, :), 1)) < 1e-9_dp), "the sums, through use_device_addr")
  end subroutine

  subroutine test_failures()
    real(dp), target :: x(4, 3), y(3, 4)
    type(c_ptr) :: other
    call refused(ferry_softmax(c_null_ptr, ferry_array(x), ferry_array(x)), FERRY_FAILED, "ctx is null")
    call refused(ferry_softmax(ctx, ferry_array_at(c_null_ptr, FERRY_F64, [4_i8, 3_i8]), ferry_array(x)), FERRY_FAILED, &
                 "x is null")
    call refused(ferry_softmax(ctx, ferry_array(x), ferry_array(y)), FERRY_FAILED, "out has shape [4, 3]; expected [3, 4]")
    call refused(ferry_allocate(ctx, 2_i8**50, other), FERRY_OUT_OF_MEMORY, "out of memory")
    call refused(ferry_context_create("gpu:63", ctx=other), FERRY_NO_DEVICE, "GPU 63")
    call refused(ferry_decoder_open(ctx, "no such folder   ", decoder=other), FERRY_FAILED, "no such folder: ")
  end subroutine

  subroutine test_decoder()
    type(c_ptr) :: decoder
    character(4096) :: folder, text
    integer(c_int32_t) :: ids(8), expected(8)
    integer(i8) :: count(1)
    call get_command_argument(1, folder)
    call get_command_argument(2, text)
    read (text, *) expected
    call require(ferry_decoder_open(ctx, folder, ferry_decoder_options(cache_tokens=16), decoder) == FERRY_OK, "a decoder")
    call require(ferry_generate(decoder, 1_i8, [3_i8], [1, 5, 7], ferry_generation(max_new=8, ignore_end_ids=1), count, &
                                ids) == FERRY_OK, "generate")
    call require(count(1) == 8 .and. all(ids == expected), "the ids")
    call ferry_decoder_close(decoder)
  end subroutine
end program
