/* Early returns for functions that give a CUresult. */
#ifndef STANDIN_DRIVER_STATUS_H_
#define STANDIN_DRIVER_STATUS_H_

#define TRY(expression)                          \
  do {                                           \
    CUresult status_ = (expression);             \
    if (status_ != CUDA_SUCCESS) return status_; \
  } while (0)

#define REQUIRE(condition, error)                \
  do {                                           \
    if (!(condition)) return CUDA_ERROR_##error; \
  } while (0)

#endif /* STANDIN_DRIVER_STATUS_H_ */
