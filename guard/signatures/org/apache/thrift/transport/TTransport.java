package org.apache.thrift.transport;

public abstract class TTransport {}
