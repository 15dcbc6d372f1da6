package org.apache.thrift.protocol;

public abstract class TProtocol {}
