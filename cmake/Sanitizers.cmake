# AddressSanitizer and UndefinedBehaviorSanitizer, for host code and stand-in kernels alike.
if(FERRY_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # The checks can keep a loop from being unrolled as its pragma asks.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-pass-failed>)
  # Only a program holds the sanitizers' runtime. Libraries and stand-in images find it there.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -fsanitize=address,undefined")
  if(FERRY_STANDIN)
    add_link_options("SHELL:-Xoffload-linker -Wl,-z,undefs" -Wno-unused-command-line-argument)
  endif()
endif()
