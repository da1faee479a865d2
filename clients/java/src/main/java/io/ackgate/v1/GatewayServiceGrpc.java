package io.ackgate.v1;

import static io.grpc.MethodDescriptor.generateFullMethodName;

/**
 * <pre>
 * Consume from and publish to RabbitMQ without an AMQP client.
 * Every message is handed out under a lease. The holder acks it, nacks it or
 * extends it. A lease that ends any other way sends the message out again.
 * </pre>
 */
@io.grpc.stub.annotations.GrpcGenerated
public final class GatewayServiceGrpc {

  private GatewayServiceGrpc() {}

  public static final java.lang.String SERVICE_NAME = "ackgate.v1.GatewayService";

  // Static method descriptors that strictly reflect the proto.
  private static volatile io.grpc.MethodDescriptor<io.ackgate.v1.ConsumeRequest,
      io.ackgate.v1.ConsumeResponse> getConsumeMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Consume",
      requestType = io.ackgate.v1.ConsumeRequest.class,
      responseType = io.ackgate.v1.ConsumeResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.BIDI_STREAMING)
  public static io.grpc.MethodDescriptor<io.ackgate.v1.ConsumeRequest,
      io.ackgate.v1.ConsumeResponse> getConsumeMethod() {
    io.grpc.MethodDescriptor<io.ackgate.v1.ConsumeRequest, io.ackgate.v1.ConsumeResponse> getConsumeMethod;
    if ((getConsumeMethod = GatewayServiceGrpc.getConsumeMethod) == null) {
      synchronized (GatewayServiceGrpc.class) {
        if ((getConsumeMethod = GatewayServiceGrpc.getConsumeMethod) == null) {
          GatewayServiceGrpc.getConsumeMethod = getConsumeMethod =
              io.grpc.MethodDescriptor.<io.ackgate.v1.ConsumeRequest, io.ackgate.v1.ConsumeResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.BIDI_STREAMING)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Consume"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.ConsumeRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.ConsumeResponse.getDefaultInstance()))
              .setSchemaDescriptor(new GatewayServiceMethodDescriptorSupplier("Consume"))
              .build();
        }
      }
    }
    return getConsumeMethod;
  }

  private static volatile io.grpc.MethodDescriptor<io.ackgate.v1.LeaseRequest,
      io.ackgate.v1.LeaseResponse> getLeaseMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Lease",
      requestType = io.ackgate.v1.LeaseRequest.class,
      responseType = io.ackgate.v1.LeaseResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<io.ackgate.v1.LeaseRequest,
      io.ackgate.v1.LeaseResponse> getLeaseMethod() {
    io.grpc.MethodDescriptor<io.ackgate.v1.LeaseRequest, io.ackgate.v1.LeaseResponse> getLeaseMethod;
    if ((getLeaseMethod = GatewayServiceGrpc.getLeaseMethod) == null) {
      synchronized (GatewayServiceGrpc.class) {
        if ((getLeaseMethod = GatewayServiceGrpc.getLeaseMethod) == null) {
          GatewayServiceGrpc.getLeaseMethod = getLeaseMethod =
              io.grpc.MethodDescriptor.<io.ackgate.v1.LeaseRequest, io.ackgate.v1.LeaseResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Lease"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.LeaseRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.LeaseResponse.getDefaultInstance()))
              .setSchemaDescriptor(new GatewayServiceMethodDescriptorSupplier("Lease"))
              .build();
        }
      }
    }
    return getLeaseMethod;
  }

  private static volatile io.grpc.MethodDescriptor<io.ackgate.v1.AckRequest,
      io.ackgate.v1.AckResponse> getAckMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Ack",
      requestType = io.ackgate.v1.AckRequest.class,
      responseType = io.ackgate.v1.AckResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<io.ackgate.v1.AckRequest,
      io.ackgate.v1.AckResponse> getAckMethod() {
    io.grpc.MethodDescriptor<io.ackgate.v1.AckRequest, io.ackgate.v1.AckResponse> getAckMethod;
    if ((getAckMethod = GatewayServiceGrpc.getAckMethod) == null) {
      synchronized (GatewayServiceGrpc.class) {
        if ((getAckMethod = GatewayServiceGrpc.getAckMethod) == null) {
          GatewayServiceGrpc.getAckMethod = getAckMethod =
              io.grpc.MethodDescriptor.<io.ackgate.v1.AckRequest, io.ackgate.v1.AckResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Ack"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.AckRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.AckResponse.getDefaultInstance()))
              .setSchemaDescriptor(new GatewayServiceMethodDescriptorSupplier("Ack"))
              .build();
        }
      }
    }
    return getAckMethod;
  }

  private static volatile io.grpc.MethodDescriptor<io.ackgate.v1.NackRequest,
      io.ackgate.v1.NackResponse> getNackMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Nack",
      requestType = io.ackgate.v1.NackRequest.class,
      responseType = io.ackgate.v1.NackResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<io.ackgate.v1.NackRequest,
      io.ackgate.v1.NackResponse> getNackMethod() {
    io.grpc.MethodDescriptor<io.ackgate.v1.NackRequest, io.ackgate.v1.NackResponse> getNackMethod;
    if ((getNackMethod = GatewayServiceGrpc.getNackMethod) == null) {
      synchronized (GatewayServiceGrpc.class) {
        if ((getNackMethod = GatewayServiceGrpc.getNackMethod) == null) {
          GatewayServiceGrpc.getNackMethod = getNackMethod =
              io.grpc.MethodDescriptor.<io.ackgate.v1.NackRequest, io.ackgate.v1.NackResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Nack"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.NackRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.NackResponse.getDefaultInstance()))
              .setSchemaDescriptor(new GatewayServiceMethodDescriptorSupplier("Nack"))
              .build();
        }
      }
    }
    return getNackMethod;
  }

  private static volatile io.grpc.MethodDescriptor<io.ackgate.v1.ExtendRequest,
      io.ackgate.v1.ExtendResponse> getExtendMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Extend",
      requestType = io.ackgate.v1.ExtendRequest.class,
      responseType = io.ackgate.v1.ExtendResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<io.ackgate.v1.ExtendRequest,
      io.ackgate.v1.ExtendResponse> getExtendMethod() {
    io.grpc.MethodDescriptor<io.ackgate.v1.ExtendRequest, io.ackgate.v1.ExtendResponse> getExtendMethod;
    if ((getExtendMethod = GatewayServiceGrpc.getExtendMethod) == null) {
      synchronized (GatewayServiceGrpc.class) {
        if ((getExtendMethod = GatewayServiceGrpc.getExtendMethod) == null) {
          GatewayServiceGrpc.getExtendMethod = getExtendMethod =
              io.grpc.MethodDescriptor.<io.ackgate.v1.ExtendRequest, io.ackgate.v1.ExtendResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Extend"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.ExtendRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.ExtendResponse.getDefaultInstance()))
              .setSchemaDescriptor(new GatewayServiceMethodDescriptorSupplier("Extend"))
              .build();
        }
      }
    }
    return getExtendMethod;
  }

  private static volatile io.grpc.MethodDescriptor<io.ackgate.v1.PublishRequest,
      io.ackgate.v1.PublishResponse> getPublishMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "Publish",
      requestType = io.ackgate.v1.PublishRequest.class,
      responseType = io.ackgate.v1.PublishResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<io.ackgate.v1.PublishRequest,
      io.ackgate.v1.PublishResponse> getPublishMethod() {
    io.grpc.MethodDescriptor<io.ackgate.v1.PublishRequest, io.ackgate.v1.PublishResponse> getPublishMethod;
    if ((getPublishMethod = GatewayServiceGrpc.getPublishMethod) == null) {
      synchronized (GatewayServiceGrpc.class) {
        if ((getPublishMethod = GatewayServiceGrpc.getPublishMethod) == null) {
          GatewayServiceGrpc.getPublishMethod = getPublishMethod =
              io.grpc.MethodDescriptor.<io.ackgate.v1.PublishRequest, io.ackgate.v1.PublishResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "Publish"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.PublishRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.PublishResponse.getDefaultInstance()))
              .setSchemaDescriptor(new GatewayServiceMethodDescriptorSupplier("Publish"))
              .build();
        }
      }
    }
    return getPublishMethod;
  }

  private static volatile io.grpc.MethodDescriptor<io.ackgate.v1.DeclareQueueRequest,
      io.ackgate.v1.DeclareQueueResponse> getDeclareQueueMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "DeclareQueue",
      requestType = io.ackgate.v1.DeclareQueueRequest.class,
      responseType = io.ackgate.v1.DeclareQueueResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<io.ackgate.v1.DeclareQueueRequest,
      io.ackgate.v1.DeclareQueueResponse> getDeclareQueueMethod() {
    io.grpc.MethodDescriptor<io.ackgate.v1.DeclareQueueRequest, io.ackgate.v1.DeclareQueueResponse> getDeclareQueueMethod;
    if ((getDeclareQueueMethod = GatewayServiceGrpc.getDeclareQueueMethod) == null) {
      synchronized (GatewayServiceGrpc.class) {
        if ((getDeclareQueueMethod = GatewayServiceGrpc.getDeclareQueueMethod) == null) {
          GatewayServiceGrpc.getDeclareQueueMethod = getDeclareQueueMethod =
              io.grpc.MethodDescriptor.<io.ackgate.v1.DeclareQueueRequest, io.ackgate.v1.DeclareQueueResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "DeclareQueue"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.DeclareQueueRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.DeclareQueueResponse.getDefaultInstance()))
              .setSchemaDescriptor(new GatewayServiceMethodDescriptorSupplier("DeclareQueue"))
              .build();
        }
      }
    }
    return getDeclareQueueMethod;
  }

  private static volatile io.grpc.MethodDescriptor<io.ackgate.v1.GetQueueRequest,
      io.ackgate.v1.GetQueueResponse> getGetQueueMethod;

  @io.grpc.stub.annotations.RpcMethod(
      fullMethodName = SERVICE_NAME + '/' + "GetQueue",
      requestType = io.ackgate.v1.GetQueueRequest.class,
      responseType = io.ackgate.v1.GetQueueResponse.class,
      methodType = io.grpc.MethodDescriptor.MethodType.UNARY)
  public static io.grpc.MethodDescriptor<io.ackgate.v1.GetQueueRequest,
      io.ackgate.v1.GetQueueResponse> getGetQueueMethod() {
    io.grpc.MethodDescriptor<io.ackgate.v1.GetQueueRequest, io.ackgate.v1.GetQueueResponse> getGetQueueMethod;
    if ((getGetQueueMethod = GatewayServiceGrpc.getGetQueueMethod) == null) {
      synchronized (GatewayServiceGrpc.class) {
        if ((getGetQueueMethod = GatewayServiceGrpc.getGetQueueMethod) == null) {
          GatewayServiceGrpc.getGetQueueMethod = getGetQueueMethod =
              io.grpc.MethodDescriptor.<io.ackgate.v1.GetQueueRequest, io.ackgate.v1.GetQueueResponse>newBuilder()
              .setType(io.grpc.MethodDescriptor.MethodType.UNARY)
              .setFullMethodName(generateFullMethodName(SERVICE_NAME, "GetQueue"))
              .setSampledToLocalTracing(true)
              .setRequestMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.GetQueueRequest.getDefaultInstance()))
              .setResponseMarshaller(io.grpc.protobuf.ProtoUtils.marshaller(
                  io.ackgate.v1.GetQueueResponse.getDefaultInstance()))
              .setSchemaDescriptor(new GatewayServiceMethodDescriptorSupplier("GetQueue"))
              .build();
        }
      }
    }
    return getGetQueueMethod;
  }

  /**
   * Creates a new async stub that supports all call types for the service
   */
  public static GatewayServiceStub newStub(io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<GatewayServiceStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<GatewayServiceStub>() {
        @java.lang.Override
        public GatewayServiceStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new GatewayServiceStub(channel, callOptions);
        }
      };
    return GatewayServiceStub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports all types of calls on the service
   */
  public static GatewayServiceBlockingV2Stub newBlockingV2Stub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<GatewayServiceBlockingV2Stub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<GatewayServiceBlockingV2Stub>() {
        @java.lang.Override
        public GatewayServiceBlockingV2Stub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new GatewayServiceBlockingV2Stub(channel, callOptions);
        }
      };
    return GatewayServiceBlockingV2Stub.newStub(factory, channel);
  }

  /**
   * Creates a new blocking-style stub that supports unary and streaming output calls on the service
   */
  public static GatewayServiceBlockingStub newBlockingStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<GatewayServiceBlockingStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<GatewayServiceBlockingStub>() {
        @java.lang.Override
        public GatewayServiceBlockingStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new GatewayServiceBlockingStub(channel, callOptions);
        }
      };
    return GatewayServiceBlockingStub.newStub(factory, channel);
  }

  /**
   * Creates a new ListenableFuture-style stub that supports unary calls on the service
   */
  public static GatewayServiceFutureStub newFutureStub(
      io.grpc.Channel channel) {
    io.grpc.stub.AbstractStub.StubFactory<GatewayServiceFutureStub> factory =
      new io.grpc.stub.AbstractStub.StubFactory<GatewayServiceFutureStub>() {
        @java.lang.Override
        public GatewayServiceFutureStub newStub(io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
          return new GatewayServiceFutureStub(channel, callOptions);
        }
      };
    return GatewayServiceFutureStub.newStub(factory, channel);
  }

  /**
   * <pre>
   * Consume from and publish to RabbitMQ without an AMQP client.
   * Every message is handed out under a lease. The holder acks it, nacks it or
   * extends it. A lease that ends any other way sends the message out again.
   * </pre>
   */
  public interface AsyncService {

    /**
     * <pre>
     * Streams one queue's messages. Send `subscribe` first and keep the request
     * side open: closing it ends the stream.
     * </pre>
     */
    default io.grpc.stub.StreamObserver<io.ackgate.v1.ConsumeRequest> consume(
        io.grpc.stub.StreamObserver<io.ackgate.v1.ConsumeResponse> responseObserver) {
      return io.grpc.stub.ServerCalls.asyncUnimplementedStreamingCall(getConsumeMethod(), responseObserver);
    }

    /**
     * <pre>
     * Leases messages without a stream, waiting for the first if asked to.
     * </pre>
     */
    default void lease(io.ackgate.v1.LeaseRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.LeaseResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getLeaseMethod(), responseObserver);
    }

    /**
     * <pre>
     * Reports work as done. Takes leases from any stream, call or replica.
     * </pre>
     */
    default void ack(io.ackgate.v1.AckRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.AckResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getAckMethod(), responseObserver);
    }

    /**
     * <pre>
     * Reports work as not done, and says what becomes of the message.
     * </pre>
     */
    default void nack(io.ackgate.v1.NackRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.NackResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getNackMethod(), responseObserver);
    }

    /**
     * <pre>
     * Asks for more time.
     * </pre>
     */
    default void extend(io.ackgate.v1.ExtendRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.ExtendResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getExtendMethod(), responseObserver);
    }

    /**
     * <pre>
     * Publishes in order, and answers once the broker has confirmed each message.
     * </pre>
     */
    default void publish(io.ackgate.v1.PublishRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.PublishResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getPublishMethod(), responseObserver);
    }

    /**
     * <pre>
     * Makes sure that a durable queue and its bindings exist.
     * </pre>
     */
    default void declareQueue(io.ackgate.v1.DeclareQueueRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.DeclareQueueResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getDeclareQueueMethod(), responseObserver);
    }

    /**
     * <pre>
     * Counts a queue's messages.
     * </pre>
     */
    default void getQueue(io.ackgate.v1.GetQueueRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.GetQueueResponse> responseObserver) {
      io.grpc.stub.ServerCalls.asyncUnimplementedUnaryCall(getGetQueueMethod(), responseObserver);
    }
  }

  /**
   * Base class for the server implementation of the service GatewayService.
   * <pre>
   * Consume from and publish to RabbitMQ without an AMQP client.
   * Every message is handed out under a lease. The holder acks it, nacks it or
   * extends it. A lease that ends any other way sends the message out again.
   * </pre>
   */
  public static abstract class GatewayServiceImplBase
      implements io.grpc.BindableService, AsyncService {

    @java.lang.Override public final io.grpc.ServerServiceDefinition bindService() {
      return GatewayServiceGrpc.bindService(this);
    }
  }

  /**
   * A stub to allow clients to do asynchronous rpc calls to service GatewayService.
   * <pre>
   * Consume from and publish to RabbitMQ without an AMQP client.
   * Every message is handed out under a lease. The holder acks it, nacks it or
   * extends it. A lease that ends any other way sends the message out again.
   * </pre>
   */
  public static final class GatewayServiceStub
      extends io.grpc.stub.AbstractAsyncStub<GatewayServiceStub> {
    private GatewayServiceStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected GatewayServiceStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new GatewayServiceStub(channel, callOptions);
    }

    /**
     * <pre>
     * Streams one queue's messages. Send `subscribe` first and keep the request
     * side open: closing it ends the stream.
     * </pre>
     */
    public io.grpc.stub.StreamObserver<io.ackgate.v1.ConsumeRequest> consume(
        io.grpc.stub.StreamObserver<io.ackgate.v1.ConsumeResponse> responseObserver) {
      return io.grpc.stub.ClientCalls.asyncBidiStreamingCall(
          getChannel().newCall(getConsumeMethod(), getCallOptions()), responseObserver);
    }

    /**
     * <pre>
     * Leases messages without a stream, waiting for the first if asked to.
     * </pre>
     */
    public void lease(io.ackgate.v1.LeaseRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.LeaseResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getLeaseMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Reports work as done. Takes leases from any stream, call or replica.
     * </pre>
     */
    public void ack(io.ackgate.v1.AckRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.AckResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getAckMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Reports work as not done, and says what becomes of the message.
     * </pre>
     */
    public void nack(io.ackgate.v1.NackRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.NackResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getNackMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Asks for more time.
     * </pre>
     */
    public void extend(io.ackgate.v1.ExtendRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.ExtendResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getExtendMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Publishes in order, and answers once the broker has confirmed each message.
     * </pre>
     */
    public void publish(io.ackgate.v1.PublishRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.PublishResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getPublishMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Makes sure that a durable queue and its bindings exist.
     * </pre>
     */
    public void declareQueue(io.ackgate.v1.DeclareQueueRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.DeclareQueueResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getDeclareQueueMethod(), getCallOptions()), request, responseObserver);
    }

    /**
     * <pre>
     * Counts a queue's messages.
     * </pre>
     */
    public void getQueue(io.ackgate.v1.GetQueueRequest request,
        io.grpc.stub.StreamObserver<io.ackgate.v1.GetQueueResponse> responseObserver) {
      io.grpc.stub.ClientCalls.asyncUnaryCall(
          getChannel().newCall(getGetQueueMethod(), getCallOptions()), request, responseObserver);
    }
  }

  /**
   * A stub to allow clients to do synchronous rpc calls to service GatewayService.
   * <pre>
   * Consume from and publish to RabbitMQ without an AMQP client.
   * Every message is handed out under a lease. The holder acks it, nacks it or
   * extends it. A lease that ends any other way sends the message out again.
   * </pre>
   */
  public static final class GatewayServiceBlockingV2Stub
      extends io.grpc.stub.AbstractBlockingStub<GatewayServiceBlockingV2Stub> {
    private GatewayServiceBlockingV2Stub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected GatewayServiceBlockingV2Stub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new GatewayServiceBlockingV2Stub(channel, callOptions);
    }

    /**
     * <pre>
     * Streams one queue's messages. Send `subscribe` first and keep the request
     * side open: closing it ends the stream.
     * </pre>
     */
    @io.grpc.ExperimentalApi("https://github.com/grpc/grpc-java/issues/10918")
    public io.grpc.stub.BlockingClientCall<io.ackgate.v1.ConsumeRequest, io.ackgate.v1.ConsumeResponse>
        consume() {
      return io.grpc.stub.ClientCalls.blockingBidiStreamingCall(
          getChannel(), getConsumeMethod(), getCallOptions());
    }

    /**
     * <pre>
     * Leases messages without a stream, waiting for the first if asked to.
     * </pre>
     */
    public io.ackgate.v1.LeaseResponse lease(io.ackgate.v1.LeaseRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getLeaseMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Reports work as done. Takes leases from any stream, call or replica.
     * </pre>
     */
    public io.ackgate.v1.AckResponse ack(io.ackgate.v1.AckRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getAckMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Reports work as not done, and says what becomes of the message.
     * </pre>
     */
    public io.ackgate.v1.NackResponse nack(io.ackgate.v1.NackRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getNackMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Asks for more time.
     * </pre>
     */
    public io.ackgate.v1.ExtendResponse extend(io.ackgate.v1.ExtendRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getExtendMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Publishes in order, and answers once the broker has confirmed each message.
     * </pre>
     */
    public io.ackgate.v1.PublishResponse publish(io.ackgate.v1.PublishRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getPublishMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Makes sure that a durable queue and its bindings exist.
     * </pre>
     */
    public io.ackgate.v1.DeclareQueueResponse declareQueue(io.ackgate.v1.DeclareQueueRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getDeclareQueueMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Counts a queue's messages.
     * </pre>
     */
    public io.ackgate.v1.GetQueueResponse getQueue(io.ackgate.v1.GetQueueRequest request) throws io.grpc.StatusException {
      return io.grpc.stub.ClientCalls.blockingV2UnaryCall(
          getChannel(), getGetQueueMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do limited synchronous rpc calls to service GatewayService.
   * <pre>
   * Consume from and publish to RabbitMQ without an AMQP client.
   * Every message is handed out under a lease. The holder acks it, nacks it or
   * extends it. A lease that ends any other way sends the message out again.
   * </pre>
   */
  public static final class GatewayServiceBlockingStub
      extends io.grpc.stub.AbstractBlockingStub<GatewayServiceBlockingStub> {
    private GatewayServiceBlockingStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected GatewayServiceBlockingStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new GatewayServiceBlockingStub(channel, callOptions);
    }

    /**
     * <pre>
     * Leases messages without a stream, waiting for the first if asked to.
     * </pre>
     */
    public io.ackgate.v1.LeaseResponse lease(io.ackgate.v1.LeaseRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getLeaseMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Reports work as done. Takes leases from any stream, call or replica.
     * </pre>
     */
    public io.ackgate.v1.AckResponse ack(io.ackgate.v1.AckRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getAckMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Reports work as not done, and says what becomes of the message.
     * </pre>
     */
    public io.ackgate.v1.NackResponse nack(io.ackgate.v1.NackRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getNackMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Asks for more time.
     * </pre>
     */
    public io.ackgate.v1.ExtendResponse extend(io.ackgate.v1.ExtendRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getExtendMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Publishes in order, and answers once the broker has confirmed each message.
     * </pre>
     */
    public io.ackgate.v1.PublishResponse publish(io.ackgate.v1.PublishRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getPublishMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Makes sure that a durable queue and its bindings exist.
     * </pre>
     */
    public io.ackgate.v1.DeclareQueueResponse declareQueue(io.ackgate.v1.DeclareQueueRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getDeclareQueueMethod(), getCallOptions(), request);
    }

    /**
     * <pre>
     * Counts a queue's messages.
     * </pre>
     */
    public io.ackgate.v1.GetQueueResponse getQueue(io.ackgate.v1.GetQueueRequest request) {
      return io.grpc.stub.ClientCalls.blockingUnaryCall(
          getChannel(), getGetQueueMethod(), getCallOptions(), request);
    }
  }

  /**
   * A stub to allow clients to do ListenableFuture-style rpc calls to service GatewayService.
   * <pre>
   * Consume from and publish to RabbitMQ without an AMQP client.
   * Every message is handed out under a lease. The holder acks it, nacks it or
   * extends it. A lease that ends any other way sends the message out again.
   * </pre>
   */
  public static final class GatewayServiceFutureStub
      extends io.grpc.stub.AbstractFutureStub<GatewayServiceFutureStub> {
    private GatewayServiceFutureStub(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      super(channel, callOptions);
    }

    @java.lang.Override
    protected GatewayServiceFutureStub build(
        io.grpc.Channel channel, io.grpc.CallOptions callOptions) {
      return new GatewayServiceFutureStub(channel, callOptions);
    }

    /**
     * <pre>
     * Leases messages without a stream, waiting for the first if asked to.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<io.ackgate.v1.LeaseResponse> lease(
        io.ackgate.v1.LeaseRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getLeaseMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Reports work as done. Takes leases from any stream, call or replica.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<io.ackgate.v1.AckResponse> ack(
        io.ackgate.v1.AckRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getAckMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Reports work as not done, and says what becomes of the message.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<io.ackgate.v1.NackResponse> nack(
        io.ackgate.v1.NackRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getNackMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Asks for more time.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<io.ackgate.v1.ExtendResponse> extend(
        io.ackgate.v1.ExtendRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getExtendMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Publishes in order, and answers once the broker has confirmed each message.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<io.ackgate.v1.PublishResponse> publish(
        io.ackgate.v1.PublishRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getPublishMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Makes sure that a durable queue and its bindings exist.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<io.ackgate.v1.DeclareQueueResponse> declareQueue(
        io.ackgate.v1.DeclareQueueRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getDeclareQueueMethod(), getCallOptions()), request);
    }

    /**
     * <pre>
     * Counts a queue's messages.
     * </pre>
     */
    public com.google.common.util.concurrent.ListenableFuture<io.ackgate.v1.GetQueueResponse> getQueue(
        io.ackgate.v1.GetQueueRequest request) {
      return io.grpc.stub.ClientCalls.futureUnaryCall(
          getChannel().newCall(getGetQueueMethod(), getCallOptions()), request);
    }
  }

  private static final int METHODID_LEASE = 0;
  private static final int METHODID_ACK = 1;
  private static final int METHODID_NACK = 2;
  private static final int METHODID_EXTEND = 3;
  private static final int METHODID_PUBLISH = 4;
  private static final int METHODID_DECLARE_QUEUE = 5;
  private static final int METHODID_GET_QUEUE = 6;
  private static final int METHODID_CONSUME = 7;

  private static final class MethodHandlers<Req, Resp> implements
      io.grpc.stub.ServerCalls.UnaryMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.ServerStreamingMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.ClientStreamingMethod<Req, Resp>,
      io.grpc.stub.ServerCalls.BidiStreamingMethod<Req, Resp> {
    private final AsyncService serviceImpl;
    private final int methodId;

    MethodHandlers(AsyncService serviceImpl, int methodId) {
      this.serviceImpl = serviceImpl;
      this.methodId = methodId;
    }

    @java.lang.Override
    @java.lang.SuppressWarnings("unchecked")
    public void invoke(Req request, io.grpc.stub.StreamObserver<Resp> responseObserver) {
      switch (methodId) {
        case METHODID_LEASE:
          serviceImpl.lease((io.ackgate.v1.LeaseRequest) request,
              (io.grpc.stub.StreamObserver<io.ackgate.v1.LeaseResponse>) responseObserver);
          break;
        case METHODID_ACK:
          serviceImpl.ack((io.ackgate.v1.AckRequest) request,
              (io.grpc.stub.StreamObserver<io.ackgate.v1.AckResponse>) responseObserver);
          break;
        case METHODID_NACK:
          serviceImpl.nack((io.ackgate.v1.NackRequest) request,
              (io.grpc.stub.StreamObserver<io.ackgate.v1.NackResponse>) responseObserver);
          break;
        case METHODID_EXTEND:
          serviceImpl.extend((io.ackgate.v1.ExtendRequest) request,
              (io.grpc.stub.StreamObserver<io.ackgate.v1.ExtendResponse>) responseObserver);
          break;
        case METHODID_PUBLISH:
          serviceImpl.publish((io.ackgate.v1.PublishRequest) request,
              (io.grpc.stub.StreamObserver<io.ackgate.v1.PublishResponse>) responseObserver);
          break;
        case METHODID_DECLARE_QUEUE:
          serviceImpl.declareQueue((io.ackgate.v1.DeclareQueueRequest) request,
              (io.grpc.stub.StreamObserver<io.ackgate.v1.DeclareQueueResponse>) responseObserver);
          break;
        case METHODID_GET_QUEUE:
          serviceImpl.getQueue((io.ackgate.v1.GetQueueRequest) request,
              (io.grpc.stub.StreamObserver<io.ackgate.v1.GetQueueResponse>) responseObserver);
          break;
        default:
          throw new AssertionError();
      }
    }

    @java.lang.Override
    @java.lang.SuppressWarnings("unchecked")
    public io.grpc.stub.StreamObserver<Req> invoke(
        io.grpc.stub.StreamObserver<Resp> responseObserver) {
      switch (methodId) {
        case METHODID_CONSUME:
          return (io.grpc.stub.StreamObserver<Req>) serviceImpl.consume(
              (io.grpc.stub.StreamObserver<io.ackgate.v1.ConsumeResponse>) responseObserver);
        default:
          throw new AssertionError();
      }
    }
  }

  public static final io.grpc.ServerServiceDefinition bindService(AsyncService service) {
    return io.grpc.ServerServiceDefinition.builder(getServiceDescriptor())
        .addMethod(
          getConsumeMethod(),
          io.grpc.stub.ServerCalls.asyncBidiStreamingCall(
            new MethodHandlers<
              io.ackgate.v1.ConsumeRequest,
              io.ackgate.v1.ConsumeResponse>(
                service, METHODID_CONSUME)))
        .addMethod(
          getLeaseMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              io.ackgate.v1.LeaseRequest,
              io.ackgate.v1.LeaseResponse>(
                service, METHODID_LEASE)))
        .addMethod(
          getAckMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              io.ackgate.v1.AckRequest,
              io.ackgate.v1.AckResponse>(
                service, METHODID_ACK)))
        .addMethod(
          getNackMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              io.ackgate.v1.NackRequest,
              io.ackgate.v1.NackResponse>(
                service, METHODID_NACK)))
        .addMethod(
          getExtendMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              io.ackgate.v1.ExtendRequest,
              io.ackgate.v1.ExtendResponse>(
                service, METHODID_EXTEND)))
        .addMethod(
          getPublishMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              io.ackgate.v1.PublishRequest,
              io.ackgate.v1.PublishResponse>(
                service, METHODID_PUBLISH)))
        .addMethod(
          getDeclareQueueMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              io.ackgate.v1.DeclareQueueRequest,
              io.ackgate.v1.DeclareQueueResponse>(
                service, METHODID_DECLARE_QUEUE)))
        .addMethod(
          getGetQueueMethod(),
          io.grpc.stub.ServerCalls.asyncUnaryCall(
            new MethodHandlers<
              io.ackgate.v1.GetQueueRequest,
              io.ackgate.v1.GetQueueResponse>(
                service, METHODID_GET_QUEUE)))
        .build();
  }

  private static abstract class GatewayServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoFileDescriptorSupplier, io.grpc.protobuf.ProtoServiceDescriptorSupplier {
    GatewayServiceBaseDescriptorSupplier() {}

    @java.lang.Override
    public com.google.protobuf.Descriptors.FileDescriptor getFileDescriptor() {
      return io.ackgate.v1.Gateway.getDescriptor();
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.ServiceDescriptor getServiceDescriptor() {
      return getFileDescriptor().findServiceByName("GatewayService");
    }
  }

  private static final class GatewayServiceFileDescriptorSupplier
      extends GatewayServiceBaseDescriptorSupplier {
    GatewayServiceFileDescriptorSupplier() {}
  }

  private static final class GatewayServiceMethodDescriptorSupplier
      extends GatewayServiceBaseDescriptorSupplier
      implements io.grpc.protobuf.ProtoMethodDescriptorSupplier {
    private final java.lang.String methodName;

    GatewayServiceMethodDescriptorSupplier(java.lang.String methodName) {
      this.methodName = methodName;
    }

    @java.lang.Override
    public com.google.protobuf.Descriptors.MethodDescriptor getMethodDescriptor() {
      return getServiceDescriptor().findMethodByName(methodName);
    }
  }

  private static volatile io.grpc.ServiceDescriptor serviceDescriptor;

  public static io.grpc.ServiceDescriptor getServiceDescriptor() {
    io.grpc.ServiceDescriptor result = serviceDescriptor;
    if (result == null) {
      synchronized (GatewayServiceGrpc.class) {
        result = serviceDescriptor;
        if (result == null) {
          serviceDescriptor = result = io.grpc.ServiceDescriptor.newBuilder(SERVICE_NAME)
              .setSchemaDescriptor(new GatewayServiceFileDescriptorSupplier())
              .addMethod(getConsumeMethod())
              .addMethod(getLeaseMethod())
              .addMethod(getAckMethod())
              .addMethod(getNackMethod())
              .addMethod(getExtendMethod())
              .addMethod(getPublishMethod())
              .addMethod(getDeclareQueueMethod())
              .addMethod(getGetQueueMethod())
              .build();
        }
      }
    }
    return result;
  }
}
