// `Glu` of ops/common/epilogue.hpp. It needs functions.glsl.
float glu(float gate, float up, float slope, float limit, float offset) {
  const float held = gate > limit ? limit : gate;
  return held * sigmoid(slope * held) * ((up > limit ? limit : up < -limit ? -limit : up) + offset);
}
