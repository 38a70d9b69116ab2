#include "checkpoint/hdf5.h"

#include <stdexcept>

namespace lockstep::hdf5 {
namespace {

// Locks would only fail where the file system has none: a file is written before anyone can know of
// it, and never again.
Id Access() {
  H5dont_atexit();  // after a failed close, the library's own clean-up crashes
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  Id access = H5Pcreate(H5P_FILE_ACCESS);
  Check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
  Check(H5Pset_file_locking(access, false, true));
  return access;
}

// The system's own words, where the library quotes them.
std::string Cause(const std::string& description) {
  constexpr std::string_view kBefore = "error message = '";
  const size_t found = description.find(kBefore);
  if (found == std::string::npos) return description;
  const size_t start = found + kBefore.size();
  return description.substr(start, description.find('\'', start) - start);
}

Id WithGroupsAbove() {
  Id links = H5Pcreate(H5P_LINK_CREATE);
  Check(H5Pset_create_intermediate_group(links, 1));
  return links;
}

Id TextType() {
  Id type = H5Tcopy(H5T_C_S1);
  Check(H5Tset_size(type, H5T_VARIABLE));
  Check(H5Tset_cset(type, H5T_CSET_UTF8));
  return type;
}

void WriteScalar(hid_t file, const char* name, hid_t type, const void* value) {
  const Id attribute =
      H5Acreate2(file, name, type, Id(H5Screate(H5S_SCALAR)), H5P_DEFAULT, H5P_DEFAULT);
  Check(H5Awrite(attribute, type, value));
}

void ReadScalar(hid_t file, const char* name, hid_t type, void* value) {
  const Id attribute = H5Aopen(file, name, H5P_DEFAULT);
  if (H5Sget_simple_extent_npoints(Id(H5Aget_space(attribute))) != 1)
    throw std::runtime_error(Cat(name, " is not one value"));
  Check(H5Aread(attribute, type, value));
}

}  // namespace

void Check(int64_t result) {
  if (result >= 0) return;
  std::string innermost = "HDF5 gives no cause";
  const auto note = [](unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note, &innermost);
  throw std::runtime_error(Cause(innermost));
}

Status Create(const std::string& path, int64_t user_block, const std::function<void(hid_t)>& fill) {
  try {
    const Id access = Access();
    const Id options = H5Pcreate(H5P_FILE_CREATE);
    Check(H5Pset_userblock(options, user_block));
    Id file = H5Fcreate(path.c_str(), H5F_ACC_TRUNC, options, access);
    fill(file);
    Check(H5Fclose(file.Release()));
  } catch (const std::runtime_error& error) {
    return Failure("cannot write ", path, ": ", error.what());
  }
  return OkStatus();
}

Status Parse(std::string_view bytes, const std::string& path,
             const std::function<void(hid_t)>& read) {
  try {
    const Id access = Access();
    Check(H5Pset_fapl_core(access, 1 << 20, false));
    Check(H5Pset_file_image(access, const_cast<char*>(bytes.data()), bytes.size()));
    read(Id(H5Fopen((path + "/in-memory").c_str(), H5F_ACC_RDONLY, access)));
  } catch (const std::exception& error) {
    return Damaged(path, " cannot be read: ", error.what());
  }
  return OkStatus();
}

Id Space(const Shape& shape) {
  return H5Screate_simple(static_cast<int>(shape.size()), shape.data(), nullptr);
}

void LinkToOtherFile(hid_t file, const std::string& name, const std::string& other_file) {
  Check(H5Lcreate_external(other_file.c_str(), name.c_str(), file, name.c_str(), WithGroupsAbove(),
                           H5P_DEFAULT));
}

Id NewDataset(hid_t file, const std::string& name, hid_t type, hid_t space, hid_t options) {
  return H5Dcreate2(file, name.c_str(), type, space, WithGroupsAbove(), options, H5P_DEFAULT);
}

int64_t WriteDataset(hid_t file, const std::string& name, hid_t type, const Shape& shape,
                     const void* values) {
  const Id dataset = NewDataset(file, name, type, Space(shape));
  Check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
  Check(H5Dflush(dataset));  // or its close would write, and nobody would hear of an error
  return static_cast<int64_t>(H5Dget_offset(dataset));
}

std::string ReadDataset(hid_t file, const std::string& name, hid_t type) {
  const Id dataset = H5Dopen2(file, name.c_str(), H5P_DEFAULT);
  const hsize_t count = H5Sget_simple_extent_npoints(Id(H5Dget_space(dataset)));
  hsize_t file_bytes = 0;
  Check(H5Fget_filesize(file, &file_bytes));
  if (count > file_bytes) throw std::runtime_error(name + " is larger than the file");
  std::string bytes(count * H5Tget_size(type), 0);
  Check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
  return bytes;
}

std::vector<std::string> Members(hid_t file, const std::string& group) {
  std::vector<std::string> names;
  const auto note = [](hid_t, const char* name, const H5L_info_t*, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  Check(H5Literate_by_name(file, group.c_str(), H5_INDEX_NAME, H5_ITER_INC, nullptr, note, &names,
                           H5P_DEFAULT));
  return names;
}

void WriteAttribute(hid_t file, const char* name, int64_t value) {
  WriteScalar(file, name, H5T_NATIVE_INT64, &value);
}

void WriteAttribute(hid_t file, const char* name, const std::string& text) {
  const char* start = text.c_str();
  WriteScalar(file, name, TextType(), &start);
}

int64_t IntegerAttribute(hid_t file, const char* name) {
  int64_t value = 0;
  ReadScalar(file, name, H5T_NATIVE_INT64, &value);
  return value;
}

std::string TextAttribute(hid_t file, const char* name) {
  char* start = nullptr;
  ReadScalar(file, name, TextType(), &start);
  std::string text = start == nullptr ? "" : start;
  H5free_memory(start);
  return text;
}

}  // namespace lockstep::hdf5
