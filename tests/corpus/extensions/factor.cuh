constexpr int FACTOR = 2;
