#include <nnferry/nnferry.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  try {
    nnferry::convert(argv[1], argv[2]);
  } catch (const nnferry::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
