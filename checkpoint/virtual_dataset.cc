#include "checkpoint/virtual_dataset.h"

#include <cmath>

#include "checkpoint/shard.h"

namespace lockstep {
namespace {

// HDF5 holds several copies of a dataset's mappings, of kilobytes each. An array of more blocks is
// therefore made of virtual datasets in turn.
constexpr int64_t kMaxMappings = 256;

// Adds a rectangle to the selection. Where the rows fold several dimensions, a run of them is
// several boxes, of which each is as large as its start allows.
void SelectRectangle(hid_t space, const hdf5::Shape& shape, const Rectangle& place) {
  const size_t row_dimensions = std::max<size_t>(shape.size() - 1, 1);
  const hsize_t end = place.first_row + place.rows;
  for (hsize_t row = place.first_row, taken = 0; row < end; row += taken) {
    hdf5::Shape start(row_dimensions + 1, place.first_col);
    hdf5::Shape count(row_dimensions + 1, place.cols);
    taken = 1;
    for (hsize_t d = row_dimensions, stride = 1; d-- > 0; stride *= shape[d]) {
      start[d] = row / stride % shape[d];
      count[d] =
          taken == stride ? std::clamp<hsize_t>((end - row) / stride, 1, shape[d] - start[d]) : 1;
      taken *= count[d];
    }
    hdf5::Check(
        H5Sselect_hyperslab(space, H5S_SELECT_OR, start.data(), nullptr, count.data(), nullptr));
  }
}

void WriteMappings(hid_t file, const std::string& name, const hdf5::Shape& shape,
                   std::span<const Block> blocks) {
  const hdf5::Id options = H5Pcreate(H5P_DATASET_CREATE);
  const float missing = NAN;
  hdf5::Check(H5Pset_fill_value(options, H5T_NATIVE_FLOAT, &missing));
  int64_t run = 1;
  while (run * kMaxMappings < std::ssize(blocks)) run *= kMaxMappings;
  for (int64_t first = 0; first < std::ssize(blocks); first += run) {
    const auto part = blocks.subspan(first, std::min(run, std::ssize(blocks) - first));
    const hdf5::Id space = hdf5::Space(shape);
    hdf5::Check(H5Sselect_none(space));
    for (const Block& block : part) SelectRectangle(space, shape, block.place);
    if (run == 1) {
      hdf5::Check(H5Pset_virtual(options, space, ShardName(part[0].shard).c_str(),
                                 DatasetName(part[0]).c_str(),
                                 hdf5::Space(DatasetShape(part[0], shape.size()))));
    } else {
      const std::string source = Cat("parts/", DatasetName(part[0]), "-", run);
      WriteMappings(file, source, shape, part);
      hdf5::Check(H5Pset_virtual(options, space, ".", source.c_str(), space));
    }
  }
  hdf5::NewDataset(file, name, H5T_IEEE_F32LE, hdf5::Space(shape), options);
}

}  // namespace

void WriteVirtualDataset(hid_t file, const Array& array, std::span<const Block> blocks) {
  WriteMappings(file, array.name, {array.shape.begin(), array.shape.end()}, blocks);
}

}  // namespace lockstep
