#pragma once

#include <hdf5.h>

#include <functional>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/status.h"

// Lockstep's use of HDF5's C interface. The library may not be thread-safe, so only one thread at a
// time calls in here.
namespace lockstep::hdf5 {

// Any call that fails throws; Create and Parse turn that into a Status.
void Check(int64_t result);

// Owns an identifier.
class Id {
 public:
  Id(hid_t id) : id_(id) { Check(id); }
  Id(Id&& other) noexcept : id_(other.Release()) {}
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  operator hid_t() const { return id_; }
  hid_t Release() { return std::exchange(id_, -1); }

 private:
  hid_t id_;
};

// Makes a file whose first `user_block` bytes HDF5 leaves alone. It does not sync.
Status Create(const std::string& path, int64_t user_block, const std::function<void(hid_t)>& fill);

// Opens the bytes of a file, whose path serves the messages.
Status Parse(std::string_view bytes, const std::string& path,
             const std::function<void(hid_t)>& read);

using Shape = std::vector<hsize_t>;
Id Space(const Shape& shape);
// Both make the groups above `name` too.
void LinkToOtherFile(hid_t file, const std::string& name, const std::string& other_file);
Id NewDataset(hid_t file, const std::string& name, hid_t type, hid_t space,
              hid_t options = H5P_DEFAULT);

// Returns the values' offset in the file.
int64_t WriteDataset(hid_t file, const std::string& name, hid_t type, const Shape& shape,
                     const void* values);
// The bytes of a dataset's values, as `type`.
std::string ReadDataset(hid_t file, const std::string& name, hid_t type);
std::vector<std::string> Members(hid_t file, const std::string& group);

// A struct of 64-bit integers is a row of a table.
template <class Row>
int64_t WriteTable(hid_t file, const char* name, const std::vector<Row>& rows) {
  return WriteDataset(file, name, H5T_NATIVE_INT64, {rows.size(), sizeof(Row) / 8}, rows.data());
}
template <class Row>
std::vector<Row> ReadTable(hid_t file, const char* name) {
  return RowsOfBytes<Row>(ReadDataset(file, name, H5T_NATIVE_INT64));
}

void WriteAttribute(hid_t file, const char* name, int64_t value);
void WriteAttribute(hid_t file, const char* name, const std::string& text);
int64_t IntegerAttribute(hid_t file, const char* name);
std::string TextAttribute(hid_t file, const char* name);

}  // namespace lockstep::hdf5
