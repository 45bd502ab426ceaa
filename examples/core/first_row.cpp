// Prints the first row of a tensor as floats, and reads no more of the model than that.
//
//   cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build --parallel
//   build/first_row model/ model.embed_tokens.weight

#include <iostream>
#include <tensorkeep/tensorkeep.hpp>

namespace tk = tensorkeep;

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: first_row MODEL TENSOR\n";
    return 2;
  }
  try {
    const tk::Tensor tensor = tk::open(argv[1]).tensors.at(argv[2]);
    const std::vector<tk::Slice> rows{{.start = 0, .count = 1}};
    for (const float value : tk::cast(tk::slice(tensor, rows), tk::DType::f32).values<float>()) {
      std::cout << value << '\n';
    }
  } catch (const tk::Error& error) {
    std::cerr << "error: " << error.message() << '\n';
    return 1;
  }
}
