! Reaction and diffusion on a ring, with OpenMP offload. The network of train.py gives every cell's reaction rates.
!
! Usage: solver closure.onnx [auto|host|gpu:N]. It fails unless the result is close to that with the exact rates.
program solver
  use, intrinsic :: iso_c_binding
  use omp_lib
  use ferry
  implicit none
  integer, parameter :: dp = c_double, cells = 500, steps = 100
  real(dp), parameter :: dt = 0.02_dp, diffusion = 0.1_dp
  real(dp), target :: u(cells, 2), rate(cells, 2)
  real(dp) :: exact(cells, 2)
  type(c_ptr) :: ctx, network
  character(4096) :: file
  character(32) :: device
  integer :: i, s, step, number, unread

  ! Ferry must be where the solver's own arrays are.
  call get_command_argument(1, file)
  call get_command_argument(2, device)
  if (device == "" .or. device == "auto") device = merge("gpu:0", "host ", omp_get_num_devices() > 0)
  read (device(5:), *, iostat=unread) number
  call omp_set_default_device(merge(number, omp_get_initial_device(), unread == 0))

  u = reshape([(1 + 0.3_dp * sin(0.05_dp * i), i = 1, cells), (1.5_dp, i = 1, cells)], shape(u))
  exact = u

  call check(ferry_context_create(device, ctx=ctx))
  call check(ferry_network_open(ctx, file, network))
  !$omp target data map(tofrom: u) map(alloc: rate)
  do step = 1, steps
    !$omp target data use_device_addr(u, rate)
    call check(ferry_network_run(network, FERRY_BATCH_FIRST, [ferry_array(u)], [ferry_array(rate)]))
    !$omp end target data

    !$omp target teams distribute parallel do collapse(2)
    do s = 1, 2
      do i = 1, cells
        rate(i, s) = dt * rate(i, s) + diffusion * (u(modulo(i - 2, cells) + 1, s) - 2 * u(i, s) + u(modulo(i, cells) + 1, s))
      end do
    end do
    !$omp target teams distribute parallel do collapse(2)
    do s = 1, 2
      do i = 1, cells
        u(i, s) = u(i, s) + rate(i, s)
      end do
    end do
  end do
  !$omp end target data
  call ferry_network_close(network)
  call ferry_context_destroy(ctx)

  do step = 1, steps
    rate(:, 1) = 1 - 2.5_dp * exact(:, 1) + exact(:, 1)**2 * exact(:, 2)
    rate(:, 2) = 1.5_dp * exact(:, 1) - exact(:, 1)**2 * exact(:, 2)
    exact = exact + dt * rate + diffusion * (cshift(exact, 1) - 2 * exact + cshift(exact, -1))
  end do
  print "(a, es8.1)", "the solution differs from that with the exact rates by", maxval(abs(u - exact))
  if (.not. all(abs(u - exact) < 0.02_dp)) error stop "that is too much"

contains

  subroutine check(status)
    integer(c_int32_t), intent(in) :: status
    if (status /= FERRY_OK) error stop ferry_last_error()
  end subroutine
end program
