// Saves a model as shards of a given size, without holding it in memory.
//
//   cmake -B build && cmake --build build
//   build/reshard model.safetensors sharded/ 2GB

#include <iostream>
#include <tensorkeep/tensorkeep.hpp>

namespace tk = tensorkeep;

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: reshard MODEL FOLDER SIZE\n";
    return 2;
  }
  try {
    const tk::Checkpoint model = tk::open(argv[1]);
    tk::save_sharded(model, argv[2], {.max_shard_bytes = tk::parse_size(argv[3])});

    for (const tk::ModelFile& file : tk::open_model(argv[2]).files) {
      std::cout << file.name << ' ' << file.bytes << '\n';
    }
  } catch (const tk::Error& error) {
    std::cerr << "error: " << error.message() << '\n';
    return 1;
  }
}
