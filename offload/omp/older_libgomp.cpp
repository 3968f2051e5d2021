// GCC 12 enters `teams` through a function that older copies of libgomp lack, such as the one that PyTorch's wheels
// load. The host has only one team, so the library keeps a private version of it, made of the older function.
extern "C" {

void GOMP_teams(unsigned teams, unsigned thread_limit);

bool GOMP_teams4(unsigned /*least*/, unsigned /*most*/, unsigned thread_limit, bool first) {
  if (first) GOMP_teams(1, thread_limit);
  return first;
}
}
