// lseek's SEEK_DATA and SEEK_HOLE, which Node lacks. Without them, copying a sparse terabyte means reading one.
#include <errno.h>
#include <node_api.h>
#include <unistd.h>

// seek(fd, offset, toHole): the offset that was found, or the negated errno.
static napi_value seek(napi_env env, napi_callback_info info) {
  size_t count = 3;
  napi_value arguments[3], result;
  int32_t fd;
  int64_t offset;
  bool to_hole;
  if (napi_get_cb_info(env, info, &count, arguments, NULL, NULL) != napi_ok ||
      napi_get_value_int32(env, arguments[0], &fd) != napi_ok ||
      napi_get_value_int64(env, arguments[1], &offset) != napi_ok ||
      napi_get_value_bool(env, arguments[2], &to_hole) != napi_ok) {
    napi_throw_type_error(env, NULL, "seek takes a descriptor, an offset and a boolean");
    return NULL;
  }
  off_t found = lseek(fd, offset, to_hole ? SEEK_HOLE : SEEK_DATA);
  napi_create_int64(env, found < 0 ? -errno : found, &result);
  return result;
}

NAPI_MODULE_INIT() {
  (void)exports;
  napi_value function;
  napi_create_function(env, "seek", NAPI_AUTO_LENGTH, seek, NULL, &function);
  return function;
}
