// stages RATIO: the most queries for which a card with that float64 ratio rescores all that a stage has left.
#include "gpu/stages.cpp"

#include <cstdio>

int main(int, char** arguments) {
  using namespace simsearch::gpu;
  DeviceInfo card{};
  card.float64_ratio = atoi(arguments[1]);
  Batch batch{};
  batch.dim = 896, batch.k = batch.rank = 8, batch.count = 1;
  while (cheaper_to_rescore_all(card, batch, 1000, 1000, 3)) ++batch.count;
  printf("%d\n", batch.count - 1);
}
