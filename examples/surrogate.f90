! Reaction and diffusion on a ring. In each time step a small neural network gives the reaction rate of every cell.
!
! Usage: surrogate [auto|host|gpu:N]. It fails unless the result is that of the same solver with the network in Fortran.
program surrogate
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  use ferry
  implicit none
  integer, parameter :: dp = c_double, species = 3, neurons = 32, cells = 500, steps = 40
  real(dp), target :: w1(neurons, species), b1(neurons), w2(species, neurons), u(species, cells), rate(species, cells)
  real(dp) :: expected(species, cells)
  type(ferry_view) :: first, bias, second, state, hidden, rates
  type(ferry_device_info) :: info
  type(c_ptr) :: ctx
  character(32) :: device = "auto"
  integer :: i, step

  ! Fixed numbers stand in for a trained network.
  w1 = reshape([(sin(1.7_dp * i), i = 1, size(w1))], shape(w1))
  b1 = [(cos(0.9_dp * i), i = 1, neurons)]
  w2 = reshape([(cos(2.3_dp * i) / neurons, i = 1, size(w2))], shape(w2))
  u = reshape([(sin(0.05_dp * i), i = 1, size(u))], shape(u))
  expected = u

  if (command_argument_count() > 0) call get_command_argument(1, device)
  call check(ferry_context_create(device, ctx=ctx))
  first = on_device(ferry_array(w1))
  bias = on_device(ferry_array(b1))
  second = on_device(ferry_array(w2))
  state = on_device(ferry_array(u))
  rates = room_for(species)
  hidden = room_for(neurons)

  do step = 1, steps
    call check(ferry_upload(ctx, ferry_array(u), state))
    call check(ferry_gemm(ctx, 1.0_dp, first, state, 0.0_dp, hidden))
    call check(ferry_bias_activate(ctx, hidden, bias, FERRY_TANH, hidden))
    call check(ferry_gemm(ctx, 1.0_dp, second, hidden, 0.0_dp, rates))
    call check(ferry_download(ctx, rates, ferry_array(rate)))
    u = advanced(u, rate)
    expected = advanced(expected, matmul(w2, tanh(matmul(w1, expected) + spread(b1, 2, cells))))
  end do

  call check(ferry_context_info(ctx, info))
  print "(3a, es8.1)", "on the ", ferry_text(info%name), ", the solution differs by", maxval(abs(u - expected))
  call ferry_context_destroy(ctx)
  if (.not. all(abs(u - expected) < 1e-12_dp)) error stop "that is too much"

contains

  function advanced(v, source)
    real(dp), intent(in) :: v(species, cells), source(species, cells)
    real(dp) :: advanced(species, cells)
    advanced = v + 0.1_dp * (cshift(v, 1, 2) - 2 * v + cshift(v, -1, 2) + source)
  end function

  ! A solver that already has its arrays on the GPU passes ferry_array(u) within `use_device_addr`, and copies nothing.
  type(ferry_view) function on_device(host) result(view)
    type(ferry_view), intent(in) :: host
    view = host
    call check(ferry_allocate(ctx, 8 * product(host%extents(:host%rank)), view%data))
    call check(ferry_upload(ctx, host, view))
  end function

  type(ferry_view) function room_for(rows) result(view)
    integer, intent(in) :: rows
    type(c_ptr) :: address
    call check(ferry_allocate(ctx, 8_c_int64_t * rows * cells, address))
    view = ferry_array_at(address, FERRY_F64, [integer(c_int64_t) :: rows, cells])
  end function

  subroutine check(status)
    integer(c_int32_t), intent(in) :: status
    if (status == FERRY_OK) return
    write (error_unit, "(a)") ferry_last_error()
    error stop 1
  end subroutine
end program
